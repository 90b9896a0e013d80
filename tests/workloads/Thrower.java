/** Has a million faults that the JVM turns into exceptions. */
public class Thrower {
    static Object nothing;

    public static void main(String[] arguments) {
        int caught = 0;
        for (int turn = 0; turn < 1_000_000; turn++) {
            try {
                nothing.hashCode();
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        System.out.println("caught " + caught);
    }
}
