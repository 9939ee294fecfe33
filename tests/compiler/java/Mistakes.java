import com.example.my_app.Sem;
import java.io.File;
import java.nio.*;
import java.util.*;
import java.util.concurrent.*;

/** Misuses a model that doubles 65,536 floats, and prints what each mistake throws. */
public class Mistakes {
  static final int SIZE = 1 << 16;

  public static void main(String[] arguments) throws Exception {
    Sem model = new Sem(2);
    FloatBuffer x = floats(SIZE), y = floats(SIZE), both = floats(2 * SIZE);
    ByteBuffer odd = ByteBuffer.allocateDirect(4 * SIZE + 1).position(1).slice();
    show("no threads", () -> new Sem(0));
    show("too many threads", () -> new Sem(Integer.MAX_VALUE));
    show("null array", () -> model.run(null));
    show("short array", () -> model.run(new float[3]));
    show("null", () -> model.run(x, null));
    show("short", () -> model.run(x, floats(SIZE - 1)));
    show("long", () -> model.run(both, y));
    show("heap", () -> model.run(FloatBuffer.allocate(SIZE), y));
    show("read-only output", () -> model.run(x, y.asReadOnlyBuffer()));
    show("read-only input", () -> model.run(x.asReadOnlyBuffer(), y));
    show("big-endian", () -> model.run(ByteBuffer.allocateDirect(4 * SIZE).asFloatBuffer(), y));
    show("misaligned", () -> model.run(odd.order(ByteOrder.nativeOrder()).asFloatBuffer(), y));
    show("same", () -> model.run(x, x));
    show("overlapping", () -> model.run(part(both, SIZE - 1), part(both, 0)));
    show("adjacent", () -> model.run(part(both, SIZE), part(both, 0)));
    show("changed shape", () -> {
      Sem.INPUTS.get(0).getShape()[0] = 1;
      model.run(floats(1), y);
    });
    show("closed twice", () -> {
      model.close();
      model.close();
    });
    show("closed", () -> model.run(x, y));
    show("closed, with arrays", () -> model.run(new float[SIZE]));
    System.out.println("races: " + races());
    System.out.println("threads end: " + threadsEnd());
  }

  /** Every run gives its own result until one throws, whoever else is running or closing. */
  static boolean races() throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(4);
    boolean isRight = true;
    for (int round = 0; round < 20; round++) {
      Sem model = new Sem(1 + round % 4);
      List<Callable<Boolean>> callers = new ArrayList<>();
      for (int caller = 1; caller <= 4; caller++) {
        float[] x = new float[SIZE], twice = new float[SIZE];
        Arrays.fill(x, caller);
        Arrays.fill(twice, 2 * caller);
        callers.add(() -> {
          try (model) {
            for (int run = 0; run < 10; run++) if (!Arrays.equals(model.run(x), twice)) return false;
          } catch (IllegalStateException closed) {
            return closed.getMessage().endsWith("is closed");
          }
          return true;
        });
      }
      for (Future<Boolean> each : pool.invokeAll(callers)) isRight &= each.get();
    }
    pool.shutdown();
    return isRight;
  }

  /** Both after close, and when an instance is collected without it. */
  static boolean threadsEnd() throws Exception {
    int few = threads() + 20;
    Sem model = new Sem(100);
    if (threads() < few) return false;
    model.close();
    new Sem(100);
    for (int tries = 0; tries < 200 && threads() > few; tries++) {
      System.gc();
      Thread.sleep(50);
    }
    return threads() <= few;
  }

  static int threads() {
    return new File("/proc/self/task").list().length;
  }

  static FloatBuffer floats(int count) {
    return ByteBuffer.allocateDirect(4 * count).order(ByteOrder.nativeOrder()).asFloatBuffer();
  }

  static FloatBuffer part(FloatBuffer whole, int start) {
    return whole.duplicate().position(start).limit(start + SIZE).slice();
  }

  static void show(String mistake, Runnable call) {
    try {
      call.run();
      System.out.println(mistake + ": fine");
    } catch (RuntimeException error) {
      System.out.println(mistake + ": " + error.getClass().getSimpleName());
    }
  }
}
