package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class AcknowledgementTest extends PeerTest {
  /** Qpid JMS's own mode, in which `acknowledge` covers one message. */
  private static final int INDIVIDUAL_ACKNOWLEDGE = 101;

  private Queue queue;

  @BeforeEach
  void fill() throws Exception {
    queue = queue();
    send(queue, "a", "b", "c");
  }

  private MessageConsumer consumerOn(Connection connection, int mode) throws JMSException {
    return connection.createSession(mode).createConsumer(queue);
  }

  @Test
  void theAutomaticModesConsumeWhatIsReceivedAndNotWhatIsPrefetched() throws Exception {
    try (Connection connection = connect()) {
      expectCounted(consumerOn(connection, Session.AUTO_ACKNOWLEDGE), "a#1");
    }
    try (Connection connection = connect()) {
      expect(consumerOn(connection, Session.DUPS_OK_ACKNOWLEDGE), "b");
    }
    assertEquals(List.of("c"), rest(queue));
  }

  @Test
  void closingAConsumerReturnsItsPrefetchUncounted() throws Exception {
    try (MessageConsumer consumer = consumer(queue)) {
      expect(consumer, "a");
    }
    expectCounted(consumer(queue), "b#1", "c#1");
  }

  @Test
  void aConnectionForEachMessageWearsOutNoPrefetchedOne() throws Exception {
    // More than either server's limit on attempts.
    Queue backlog = queue();
    send(backlog, numbers(12));
    for (String text : numbers(12)) {
      try (Connection connection = connect()) {
        expectCounted(connection.createSession().createConsumer(backlog), text + "#1");
      }
    }
  }

  @Test
  void acknowledgeCoversAllThatTheSessionReceived() throws Exception {
    try (Connection connection = connect()) {
      MessageConsumer consumer = consumerOn(connection, Session.CLIENT_ACKNOWLEDGE);
      Message first = next(consumer);
      expect(consumer, "b");
      first.acknowledge();
      expect(consumer, "c");
    }
    expectCounted(consumer(queue), "c#2");
  }

  @Test
  void aMessageCanBeAcknowledgedAfterItsConsumerHasClosed() throws Exception {
    try (Connection connection = connect()) {
      MessageConsumer consumer = consumerOn(connection, Session.CLIENT_ACKNOWLEDGE);
      Message first = next(consumer);
      consumer.close();
      first.acknowledge();
    }
    assertEquals(List.of("b", "c"), rest(queue));
  }

  @Test
  void messagesCanBeAcknowledgedOutOfOrder() throws Exception {
    try (Connection connection = connect()) {
      MessageConsumer consumer = consumerOn(connection, INDIVIDUAL_ACKNOWLEDGE);
      expect(consumer, "a");
      next(consumer).acknowledge();
    }
    assertEquals(List.of("a", "c"), rest(queue));
  }

  @Test
  void recoverStartsAgainAtTheOldestUnacknowledgedMessage() throws Exception {
    try (Connection connection = connect()) {
      Session session = connection.createSession(Session.CLIENT_ACKNOWLEDGE);
      MessageConsumer consumer = session.createConsumer(queue);
      next(consumer).acknowledge();
      expectCounted(consumer, "b#1");
      session.recover();
      expectCounted(consumer, "b#2");
      next(consumer).acknowledge();
    }
    assertEquals(List.of(), rest(queue));
  }

  @Test
  void eachUnacknowledgedDeliveryIsCounted() throws Exception {
    for (int count = 1; count <= 3; count++) {
      try (Connection connection = connect(NO_PREFETCH)) {
        expectCounted(consumerOn(connection, Session.CLIENT_ACKNOWLEDGE), "a#" + count);
      }
    }
  }

  @Test
  void aLostConnectionReturnsWhatItHeld() throws Exception {
    Relay relay = relay();
    expect(consumerOn(connectThrough(relay), Session.CLIENT_ACKNOWLEDGE), "a", "b", "c");
    relay.cut();
    MessageConsumer heir = consumer(queue);
    assertEquals(
        Set.of("a#2", "b#2", "c#2"),
        Set.of(counted(next(heir)), counted(next(heir)), counted(next(heir))));
  }

  @Test
  void aListenerThatFailsGetsTheMessageAgain() throws Exception {
    BlockingQueue<Message> received = new LinkedBlockingQueue<>();
    AtomicBoolean first = new AtomicBoolean(true);
    consumer(queue)
        .setMessageListener(
            message -> {
              if (first.getAndSet(false)) {
                throw new IllegalStateException("not now");
              }
              received.add(message);
            });
    assertEquals(
        Set.of("a", "b", "c"),
        Set.of(textOf(next(received)), textOf(next(received)), textOf(next(received))));
  }

  @Test
  void presettledMessagesAreConsumed() throws Exception {
    try (Connection connection = connect("jms.presettlePolicy.presettleAll=true")) {
      send(connection.createSession(), queue, "d");
      expect(consumerOn(connection, Session.AUTO_ACKNOWLEDGE), "a", "b", "c", "d");
    }
    assertEquals(List.of(), rest(queue));
  }
}
