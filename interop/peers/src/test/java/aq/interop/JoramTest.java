package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/**
 * A conformance suite that others wrote, with nothing left out, since Artemis passes all of it. It
 * needs `javax.jms`, so it has a JVM of its own.
 */
@Order(1)
class JoramTest extends PeerTest {
  @Test
  void theWholeSuitePasses() throws Exception {
    for (String queue : List.of("testJoramQueue", "testDestination", "anotherQueue")) {
      server().createQueue(queue);
    }
    server().createTopic("testJoramTopic");
    // A receive that times out finds a message only if the server had it when the send returned.
    String url = server().url() + "?jms.forceSyncSend=true&jms.requestTimeout=" + PATIENCE;
    List<String> output =
        Child.run(
            Child.java(Child.QUICK_JVM, Settings.get("AQ_INTEROP_JORAM"), "aq.interop.Joram"),
            Map.of("JORAM_URL", url));
    assertEquals(List.of(), output.stream().filter(line -> line.startsWith("failed ")).toList());
    assertEquals("ran 196", output.get(output.size() - 1));
  }
}
