import java.io.*;
import java.lang.reflect.*;
import java.lang.reflect.Array;
import java.nio.*;
import java.util.*;

/**
 * Takes any archive's class through the steps on stdin, and writes each output with its length.
 * It does so four times: with arrays and with buffers, on one thread and on three.
 */
public class Steps {
  static final int RUN = 0, RESET = 1, RESIZE = 2;
  static final DataOutputStream OUT = new DataOutputStream(new BufferedOutputStream(System.out));
  static Class<?> type;

  public static void main(String[] arguments) throws Exception {
    type = Class.forName(arguments[0]);
    byte[] steps = System.in.readAllBytes();
    for (int threads : new int[] {1, 3}) {
      for (boolean copies : new boolean[] {true, false}) {
        try (AutoCloseable model = (AutoCloseable) type.getConstructor(int.class).newInstance(threads)) {
          follow(new DataInputStream(new ByteArrayInputStream(steps)), model, copies);
        }
      }
    }
    OUT.flush();
  }

  static void follow(DataInputStream in, Object model, boolean copies) throws Exception {
    for (int step; (step = in.read()) >= 0; ) {
      Object[] given = new Object[in.readInt()];
      for (int n = 0; n < given.length; n++) {
        given[n] = step == RESIZE ? (Object) in.readInt() : direct(in.readNBytes(in.readInt()));
      }
      if (step == RUN && copies) runWithArrays(model, given);
      else if (step == RUN) runWithBuffers(model, given);
      else method(step == RESET ? "reset" : "resize", true).invoke(model, given);
    }
  }

  static void runWithArrays(Object model, Object[] inputs) throws Exception {
    Method run = method("run", false);
    for (int n = 0; n < inputs.length; n++) {
      Class<?> array = run.getParameterTypes()[n];
      Buffer view = view((ByteBuffer) inputs[n], array.getComponentType().getName());
      inputs[n] = Array.newInstance(array.getComponentType(), view.capacity());
      bufferType(array).getMethod("get", array).invoke(view, inputs[n]);
    }
    Object result = run.invoke(model, inputs);
    List<Object> outputs = new ArrayList<>();
    if (result.getClass().isArray()) outputs.add(result);
    for (Field field : result.getClass().getFields()) outputs.add(field.get(result));
    for (Object output : outputs) {
      Class<?> array = output.getClass();
      ByteBuffer bytes = direct(new byte[8 * Array.getLength(output)]);
      Buffer view = view(bytes, array.getComponentType().getName());
      bufferType(array).getMethod("put", array).invoke(view, output);
      write(bytes, view, Array.getLength(output));
    }
  }

  static void runWithBuffers(Object model, Object[] inputs) throws Exception {
    Method run = method("run", true);
    List<Object> all = new ArrayList<>(Arrays.asList(inputs));
    for (Object tensor : (List<?>) type.getField("OUTPUTS").get(null)) {
      all.add(tensor.getClass().getMethod("newBuffer").invoke(tensor));
    }
    Buffer[] views = new Buffer[all.size()];
    for (int n = 0; n < views.length; n++) {
      views[n] = view((ByteBuffer) all.get(n), run.getParameterTypes()[n].getSimpleName());
    }
    run.invoke(model, (Object[]) views);
    Method shape = method("outputShape", false);
    for (int n = inputs.length; n < views.length; n++) {
      int[] extents = {views[n].capacity()};
      if (shape != null) extents = (int[]) shape.invoke(model, n - inputs.length);
      write((ByteBuffer) all.get(n), views[n], Arrays.stream(extents).reduce(1, (a, b) -> a * b));
    }
  }

  static void write(ByteBuffer bytes, Buffer view, int elements) throws IOException {
    int length = elements == 0 ? 0 : bytes.capacity() / view.capacity() * elements;
    OUT.writeInt(length);
    for (int n = 0; n < length; n++) OUT.write(bytes.get(n));
  }

  static Method method(String name, boolean isVoid) {
    return Arrays.stream(type.getMethods())
        .filter(m -> m.getName().equals(name) && isVoid == (m.getReturnType() == void.class))
        .findAny().orElse(null);
  }

  static ByteBuffer direct(byte[] bytes) {
    return ByteBuffer.allocateDirect(bytes.length).order(ByteOrder.nativeOrder()).put(bytes).clear();
  }

  static Class<?> bufferType(Class<?> array) throws Exception {
    String element = array.getComponentType().getName();
    return Class.forName(
        "java.nio." + Character.toUpperCase(element.charAt(0)) + element.substring(1) + "Buffer");
  }

  static Buffer view(ByteBuffer bytes, String name) {
    switch (Character.toLowerCase(name.charAt(0))) {
      case 'f': return bytes.asFloatBuffer();
      case 's': return bytes.asShortBuffer();
      case 'i': return bytes.asIntBuffer();
      case 'l': return bytes.asLongBuffer();
      default: return bytes;
    }
  }
}
