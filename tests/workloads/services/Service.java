import java.io.StringReader;
import java.time.Instant;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import javax.xml.parsers.DocumentBuilderFactory;
import org.xml.sax.InputSource;

/** Answers made-up requests with the standard library, for a number of seconds. */
public class Service {
    static volatile int sink;

    static String orders() {
        return IntStream.range(0, 300)
                .mapToObj(id -> String.format("<order id='%d' at='%s'/>", id, Instant.ofEpochSecond(id * 7919L)))
                .collect(Collectors.joining("", "<orders>", "</orders>"));
    }

    static int view0() throws Exception {
        InputSource source = new InputSource(new StringReader(orders()));
        return DocumentBuilderFactory.newInstance().newDocumentBuilder().parse(source).getElementsByTagName("order").getLength();
    }

    static int view1() {
        return Pattern.compile("\\W+").splitAsStream(orders())
                .collect(Collectors.groupingBy(word -> word, TreeMap::new, Collectors.counting())).size();
    }

    static int view2() {
        return orders().replaceAll("(\\d+)-(\\d+)", "$2.$1").toUpperCase().hashCode();
    }

    static int route0() throws Exception { return view0() + 1; }
    static int route1() { return view1() + 1; }
    static int route2() { return view2() + 1; }

    public static void main(String[] words) throws Exception {
        long end = System.currentTimeMillis() + 1000 * Long.parseLong(words[0]);
        while (System.currentTimeMillis() < end) sink = route0() + route1() + route2();
    }
}
