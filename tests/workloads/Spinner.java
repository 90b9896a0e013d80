import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.MessageDigest;
import java.util.function.IntSupplier;
import java.util.zip.CRC32;

/** Spends its time in known places. Takes a step's name, milliseconds, and what that step needs. */
public class Spinner {
    static volatile boolean isDone;
    static volatile long sink;

    /** Has no call in its loop, so that no sample has a frame beyond it. */
    static int spin(boolean isLong) {
        int turns = 0; while (isLong && !isDone) turns++; return turns;
    }

    static int small(boolean isLong) {
        return spin(isLong) + 1;
    }

    static int größe(boolean isLong) {
        return small(isLong) + 1;
    }

    static final class Stairs {
        int descend(int depth, boolean isLong) {
            if (depth > 0) {
                return descend(depth - 1, isLong) + 1;
            }
            return größe(isLong);
        }
    }

    static int outer(int depth, boolean isLong) {
        IntSupplier lambda = () -> new Stairs().descend(depth, isLong);
        return lambda.getAsInt() + 1;
    }

    static native int throughC(boolean isLong);

    static native void scrambleOwnStack(int milliseconds);

    static void intrinsics() throws Exception {
        byte[] from = new byte[1 << 18], to = new byte[from.length];
        Object[] kinds = {1, "a", 2L, 3.0, 'c', true};
        MessageDigest digest = MessageDigest.getInstance("SHA-256");
        while (!isDone) {
            System.arraycopy(from, 0, to, 0, from.length);
            new CRC32().update(from, 0, from.length);
            digest.update(from, 0, 4096);
            for (int n = 0; n < 20000; n++) {
                sink += kinds[n % kinds.length].hashCode();
            }
        }
    }

    /** Copied under the names Spinner$Gen0_0000000, Spinner$Gen1_0000001 and so on. */
    public static final class GenK_NNNNNNN implements IntSupplier {
        public int getAsInt() {
            int sum = 0;
            for (int n = 0; n < 200; n++) sum = sum * 31 + n ^ sum >> 3;
            return sum;
        }
    }

    static int call0(IntSupplier it) { return it.getAsInt() + 1; }
    static int call1(IntSupplier it) { return it.getAsInt() + 2; }
    static int call2(IntSupplier it) { return it.getAsInt() + 3; }

    static final class Loader extends ClassLoader {
        IntSupplier load(byte[] bytes) throws Exception {
            return (IntSupplier) defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
        }
    }

    /** The class GenK is only ever called by callK. */
    static void unload() throws Exception {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (InputStream file = Spinner.class.getResourceAsStream("Spinner$GenK_NNNNNNN.class")) {
            for (int next; (next = file.read()) >= 0; ) bytes.write(next);
        }
        String model = new String(bytes.toByteArray(), StandardCharsets.ISO_8859_1);
        int serial = 0;
        for (; !isDone; serial++) {
            int kind = serial % 3;
            String copy = model.replace("K_NNNNNNN", String.format("%d_%07d", kind, serial));
            IntSupplier it = new Loader().load(copy.getBytes(StandardCharsets.ISO_8859_1));
            for (int n = 0; n < 4000; n++) sink += kind == 0 ? call0(it) : kind == 1 ? call1(it) : call2(it);
            if (serial % 8 == 0) System.gc();
        }
        long unloaded = java.lang.management.ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount();
        System.out.println("unloaded " + unloaded);
    }

    static void mounted() {
        while (!isDone) {
            for (int n = 0; n < 3000000; n++) sink++;
            Thread.yield();
        }
    }

    static void doze() throws InterruptedException {
        while (!isDone) Thread.sleep(2);
    }

    static void rename(String name) throws Exception {
        Files.write(Paths.get("/proc/self/comm"), name.getBytes(StandardCharsets.UTF_8));
    }

    /** With no time, the step goes on until the input ends. */
    static void begin(long milliseconds) throws Exception {
        Thread timer = new Thread(() -> {
            try {
                rename("busy");
                System.out.println("paused");
                if (milliseconds == 0) System.in.read(); else Thread.sleep(milliseconds);
                rename("done");
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
            isDone = true;
        });
        timer.start();
    }

    public static void main(String[] words) throws Exception {
        String step = words[0];
        int milliseconds = Integer.parseInt(words[1]);
        if (step.equals("chain")) {
            // Has the chain compiled, with both ways out of its leaf.
            isDone = true;
            for (int n = 0; n < 40000; n++) outer(n % 4, n % 2 == 0);
            isDone = false;
        } else if (step.equals("jni") || step.equals("scramble")) {
            System.load(words[2]);
        }
        begin(milliseconds);
        switch (step) {
            case "chain": outer(Integer.parseInt(words[2]), true); break;
            case "jni": throughC(true); break;
            case "scramble": scrambleOwnStack(milliseconds); break;
            case "intrinsics": intrinsics(); break;
            case "unload": unload(); break;
            case "doze": doze(); break;
            case "virtual":
                Runnable task = () -> mounted();
                ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
                break;
            default: throw new IllegalArgumentException(step);
        }
    }
}
