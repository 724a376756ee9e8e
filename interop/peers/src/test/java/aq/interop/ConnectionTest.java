package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class ConnectionTest extends PeerTest {
  private final String clientId = "jms.clientID=" + unique("client");

  @Test
  void aClientIdHasOneConnectionAtATime() throws Exception {
    Connection first = connect(clientId);
    assertThrows(InvalidClientIDException.class, () -> connect(clientId));
    Queue queue = queue();
    send(first.createSession(), queue, "a");
    first.close();
    expect(consumer(queue, clientId), "a");
  }

  @Test
  void aLostConnectionGivesUpItsClientId() throws Exception {
    Relay relay = relay();
    connectThrough(relay, clientId);
    relay.cut();
    eventually(
        "the id was free", () -> !fails(InvalidClientIDException.class, () -> connect(clientId)));
  }

  @Test
  void theServerSendsHeartbeats() throws Exception {
    Relay relay = relay();
    // The client asks for a frame every 4 s, and gives up after 8 s.
    Connection connection = connectThrough(relay, "amqp.idleTimeout=8000");
    relay.heard.drainPermits();
    assertTrue(relay.heard.tryAcquire(3, PATIENCE, TimeUnit.MILLISECONDS));
    Queue queue = queue();
    send(connection.createSession(), queue, "still here");
    expect(consumer(queue), "still here");
  }

  @Test
  void aClientMayDoWithoutSasl() throws Exception {
    Queue queue = queue();
    send(session("amqp.saslLayer=false"), queue, "a");
    expect(consumer(queue), "a");
  }

  @Test
  void largeMessagesShareAConnectionInSmallFrames() throws Exception {
    Connection connection = connect("amqp.maxFrameSize=4096");
    Random random = new Random(1);
    List<Future<Void>> flows = new ArrayList<>();
    for (int size : List.of(4000, 4096, 700_000, 3_000_000)) {
      Queue queue = queue();
      Session session = connection.createSession();
      byte[] body = new byte[size];
      random.nextBytes(body);
      flows.add(
          Threads.start(
              () -> {
                BytesMessage message = session.createBytesMessage();
                message.writeBytes(body);
                session.createProducer(queue).send(message);
                assertArrayEquals(body, next(session.createConsumer(queue)).getBody(byte[].class));
              }));
    }
    for (Future<Void> flow : flows) {
      flow.get();
    }
  }
}
