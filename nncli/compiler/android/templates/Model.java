// Written by nncli $version.
package $package;

import java.nio.*;
import java.util.*;

/** Runs the model. Calls from several threads take turns; instances are independent. */
public final class $Model implements AutoCloseable {
  static {
    System.loadLibrary("$name");
  }

  private static final Tensor[] TENSORS = {
$tensors
  };
  private static final int FIRST_OUTPUT = $input_count, MOST_THREADS = 256;
  private static final List<Tensor> ALL = Collections.unmodifiableList(Arrays.asList(TENSORS));

  public static final List<Tensor> INPUTS = ALL.subList(0, FIRST_OUTPUT);
  public static final List<Tensor> OUTPUTS = ALL.subList(FIRST_OUTPUT, TENSORS.length);
  /** Those of the first output that has any. */
  public static final List<String> LABELS = $labels;

  // The address of the native instance, or 0; and then the arguments of a native call.
  private final ByteBuffer words = allocate($word_bytes);
  private final ByteBuffer[] copies = new ByteBuffer[TENSORS.length];
  // So that the collector leaves them alone during a run.
  private final Buffer[] inUse = new Buffer[TENSORS.length];

  /** With the calling thread alone. */
  public $Model() {
    this(1);
  }

  /** The calling thread is one of these. The results do not depend on their number. */
  public $Model(int threads) {
    require(threads >= 1 && threads <= MOST_THREADS, "threads must be from 1 to " + MOST_THREADS);
    synchronized (this) {
      int code = nativeOpen(words, threads);
      if (code != 0) close();
      check(code);
    }
  }

  /** Copies the inputs in and the results out. Tensors are row-major. */
  public synchronized $Result run($arrays) {
$copy_in
    runCopies();
    return $copy_out;
  }

  /**
   * Copies nothing. Each buffer is direct, in native byte order, and holds its tensor from index 0,
   * whatever its position and limit. Leave them unchanged until this returns.
   */
  public synchronized void run($buffers) {
    runOn(new Buffer[] {$buffer_names});
  }
$optional
  /** Waits for a run in progress, ends the threads and frees the memory. It may be repeated. */
  @Override
  public synchronized void close() {
    if (words != null) nativeClose(words);
    Arrays.fill(copies, null);
  }

  @Override
  @SuppressWarnings({"deprecation", "removal"}) // Cleaner needs Android 13
  protected void finalize() {
    close();
  }

  /** An input or an output. A quantized value stands for scale * (value - zeroPoint). */
  public static final class Tensor {
    /** The type is spelled as in NumPy. A short holds the bits of a float16. */
    public final String name, type;
    /** It is 0 unless the whole tensor has one scale. */
    public final float scale;
    public final int zeroPoint;
    /** The axis that has a scale for each index, or -1. */
    public final int channelAxis;
    public final List<String> labels;
    final int elementBytes;
    final boolean isSizedByData;
    final int[] shape;
    final float[] channelScales;

    Tensor(String name, String type, int elementBytes, int[] shape, boolean isSizedByData,
        float scale, int zeroPoint, int channelAxis, float[] channelScales, List<String> labels) {
      this.name = name;
      this.type = type;
      this.elementBytes = elementBytes;
      this.shape = shape;
      this.isSizedByData = isSizedByData;
      this.scale = scale;
      this.zeroPoint = zeroPoint;
      this.channelAxis = channelAxis;
      this.channelScales = channelScales;
      this.labels = labels;
    }

    /** The largest, if it can vary. */
    public int[] getShape() {
      return shape.clone();
    }

    public float[] getChannelScales() {
      return channelScales.clone();
    }

    public int getElements() {
      return product(shape);
    }

    /** A direct buffer for the largest shape. Call asFloatBuffer or the like for wider types. */
    public ByteBuffer newBuffer() {
      return allocate(getElements() * elementBytes);
    }

    public float dequantize(byte value) {
      int lowest = lowest();
      return scale * ((value - lowest & 255) + lowest - zeroPoint);
    }

    public byte quantize(float real) {
      int lowest = lowest();
      double steps = Math.copySign(Math.floor(Math.abs(real / scale) + 0.5), real);
      return (byte) Math.max(lowest, Math.min(lowest + 255, steps + zeroPoint));
    }

    private int lowest() {
      if (elementBytes != 1 || scale == 0) {
        throw new UnsupportedOperationException(name + " is not of 8 bits with one scale");
      }
      return type.equals("uint8") ? 0 : -128;
    }

    @Override
    public String toString() {
      return name + ": " + type + Arrays.toString(shape);
    }
  }

  private int elements(int number) {
    requireOpen();
    return product($current_shape);
  }

  /** The elements that a run may read or write. */
  private int room(int number) {
    return TENSORS[number].isSizedByData ? TENSORS[number].getElements() : elements(number);
  }

  private ByteBuffer copy(int number) {
    int bytes = room(number) * TENSORS[number].elementBytes;
    if (copies[number] == null || copies[number].capacity() < bytes) {
      copies[number] = allocate(bytes);
    }
    copies[number].clear();
    return copies[number];
  }

  private ByteBuffer copy(int number, int length) {
    if (length != elements(number)) throw wrongSize(number, length);
    return copy(number);
  }

  private void runCopies() {
    for (int number = FIRST_OUTPUT; number < copies.length; number++) copy(number);
    for (int number = 0; number < copies.length; number++) {
      locate(number, copies[number], copies[number].capacity());
    }
    check(nativeRun(words));
  }

  private void runOn(Buffer[] buffers) {
    long[] bytes = new long[buffers.length];
    for (int number = 0; number < buffers.length; number++) {
      Buffer buffer = buffers[number];
      Tensor tensor = TENSORS[number];
      if (buffer == null) throw new NullPointerException(tensor.name);
      require(buffer.isDirect(), tensor, " needs a direct buffer");
      require(isInNativeOrder(buffer), tensor, " needs a buffer in ByteOrder.nativeOrder()");
      require(number < FIRST_OUTPUT || !buffer.isReadOnly(), tensor, " needs a writable buffer");
      int room = room(number), capacity = buffer.capacity();
      if (capacity < room || capacity > tensor.getElements()) throw wrongSize(number, capacity);
      bytes[number] = (long) room * tensor.elementBytes;
    }
    for (int number = 0; number < buffers.length; number++) {
      long start = locate(number, buffers[number], bytes[number]);
      require(start % TENSORS[number].elementBytes == 0, TENSORS[number], " is not aligned");
      for (int other = 0; other < number && number >= FIRST_OUTPUT; other++) {
        long gap = start - words.getLong(8 + 8 * other);
        boolean isApart = gap >= bytes[other] || -gap >= bytes[number];
        require(isApart, TENSORS[number], " overlaps another buffer");
      }
    }
    System.arraycopy(buffers, 0, inUse, 0, buffers.length);
    int code = nativeRun(words);
    Arrays.fill(inUse, null);
    check(code);
  }

  /**
   * Asking for a shape overwrites the addresses, so that must come first. An empty buffer may have
   * no address, so another stands in for it.
   */
  private long locate(int number, Buffer buffer, long size) {
    check(nativeLocate(words, number, size == 0 ? words : buffer));
    return words.getLong(8 + 8 * number);
  }

  private static boolean isInNativeOrder(Buffer buffer) {
    ByteOrder order = ByteOrder.nativeOrder();
    if (buffer instanceof ShortBuffer) return ((ShortBuffer) buffer).order() == order;
    if (buffer instanceof IntBuffer) return ((IntBuffer) buffer).order() == order;
    if (buffer instanceof LongBuffer) return ((LongBuffer) buffer).order() == order;
    return !(buffer instanceof FloatBuffer) || ((FloatBuffer) buffer).order() == order;
  }

  private IllegalArgumentException wrongSize(int number, int given) {
    return new IllegalArgumentException(
        TENSORS[number].name + " needs " + room(number) + " elements, but got " + given);
  }

  private void requireOpen() {
    if (words.getLong(0) == 0) throw new IllegalStateException("this $Model is closed");
  }

  private static void require(boolean condition, String message) {
    if (!condition) throw new IllegalArgumentException(message);
  }

  private static void require(boolean condition, Tensor tensor, String message) {
    if (!condition) throw new IllegalArgumentException(tensor.name + message);
  }

  private static void check(int code) {
    switch (code) {
      case 0: return;
      case 1: throw new OutOfMemoryError("no room for the model's workspace or threads");
      case 3: throw new IllegalArgumentException("a buffer has no address");
      case 4: throw new IllegalArgumentException("the model cannot run at this size");
      case 5: throw new IllegalArgumentException(
          "the data breaks an operation's rule, such as an index out of range");
      case 6: throw new IllegalStateException("the shape is unknown until resize or run succeeds");
      case 9: throw new UnsupportedOperationException("this CPU lacks the instruction set");
      case 10: throw new IllegalStateException("a loop passed its limit of iterations");
      default: throw new IllegalStateException("the model returned NNAPI's code " + code);
    }
  }

  static ByteBuffer allocate(int bytes) {
    return ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder());
  }

  static int product(int[] shape) {
    int product = 1;
    for (int extent : shape) product *= extent;
    return product;
  }

  /** Each text is its length, a colon and itself. A constant's size is limited, hence the parts. */
  private static List<String> texts(String... parts) {
    StringBuilder all = new StringBuilder();
    for (String part : parts) all.append(part);
    List<String> texts = new ArrayList<>();
    for (int end = 0; end < all.length(); ) {
      int start = all.indexOf(":", end) + 1;
      end = start + Integer.parseInt(all.substring(end, start - 1));
      texts.add(all.substring(start, end));
    }
    return Collections.unmodifiableList(texts);
  }

  private static native int nativeOpen(ByteBuffer words, int threads);
  private static native int nativeClose(ByteBuffer words);
  private static native int nativeLocate(ByteBuffer words, int number, Buffer buffer);
  private static native int nativeRun(ByteBuffer words);
}
