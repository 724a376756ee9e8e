package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/** Runs the tests in `interop/python`, and creates the queues that they ask for. */
@Order(3)
class ProtonTest extends PeerTest {
  @Test
  void pythonTestsPass() throws Exception {
    Path script = Path.of(Settings.get("AQ_INTEROP_FOLDER"), "python", "test_proton.py");
    Child python =
        new Child(
            List.of(Settings.get("AQ_INTEROP_PYTHON"), "-B", script.toString(), "-v"),
            Map.of(
                "AMQP_URL",
                server().url(),
                "IS_AQ",
                Boolean.toString(server() instanceof AqServer),
                "PATIENCE",
                Long.toString(PATIENCE / 1000)));
    String request;
    while ((request = python.await("> ")).equals("queue")) {
      python.tell(queue().getQueueName());
    }
    assertEquals("passed", request, python.log());
  }
}
