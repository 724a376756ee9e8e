package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;

class QueueTest extends PeerTest {
  @Test
  void messagesComeOnceAndInOrder() throws Exception {
    Queue queue = queue();
    send(queue, numbers(50));
    assertEquals(List.of(numbers(50)), rest(queue));
    assertEquals(List.of(), rest(queue));
  }

  @Test
  void eachMessageGoesToOneOfTheListeners() throws Exception {
    Queue queue = queue();
    BlockingQueue<Message> received = new LinkedBlockingQueue<>();
    List<Connection> connections = List.of(connect(), connect(), connect());
    for (Connection connection : connections) {
      connection.createSession().createConsumer(queue).setMessageListener(received::add);
    }
    send(queue, numbers(60));
    Set<String> texts = new TreeSet<>();
    for (int i = 0; i < 60; i++) {
      texts.add(textOf(next(received)));
    }
    for (Connection connection : connections) {
      connection.close();
    }
    assertEquals(Set.of(numbers(60)), texts);
    assertEquals(List.of(), List.copyOf(received));
    assertEquals(List.of(), rest(queue));
  }

  @Test
  void anUnknownAddressIsRefusedAndTheSessionGoesOn() throws Exception {
    Session session = session();
    for (Destination unknown : List.of(new JmsQueue("no_queue"), new JmsTopic("no_topic"))) {
      assertThrows(InvalidDestinationException.class, () -> session.createProducer(unknown));
      assertThrows(InvalidDestinationException.class, () -> session.createConsumer(unknown));
    }
    Queue queue = queue();
    send(session, queue, "a");
    expect(session.createConsumer(queue), "a");
  }

  @Test
  void anAnonymousProducerRoutesEachMessage() throws Exception {
    Queue queue = queue();
    Topic topic = topic();
    MessageConsumer subscriber = consumer(topic);
    MessageProducer producer = sender().createProducer(null);
    producer.send(queue, sender().createTextMessage("a"));
    Message lost = sender().createTextMessage("lost");
    assertThrows(unknownAddress(), () -> producer.send(new JmsQueue("no_queue"), lost));
    producer.send(topic, sender().createTextMessage("b"));
    assertEquals(List.of("a"), rest(queue));
    assertEquals(List.of("b"), rest(subscriber, topic));
  }

  @Test
  void theSimplifiedApi() throws Exception {
    Queue queue = queue();
    JMSContext context = closeLater(factory().createContext());
    context.createProducer().setProperty("size", 3).send(queue, Map.of("item", "lamp"));
    Object body = context.createConsumer(queue, "size = 3").receiveBody(Map.class, PATIENCE);
    assertEquals(Map.of("item", "lamp"), body);
  }

  @Test
  void aHigherPriorityGoesFirst() throws Exception {
    Queue queue = queue();
    MessageProducer producer = sender().createProducer(queue);
    for (String text : List.of("4a", "0a", "9a", "4b", "7a", "9b")) {
      producer.setPriority(text.charAt(0) - '0');
      producer.send(sender().createTextMessage(text));
    }
    // Without a prefetch the client cannot do the sorting itself.
    expect(consumer(queue, NO_PREFETCH), "9a", "9b", "7a", "4a", "4b", "0a");
  }

  @Test
  void aDelayedMessageIsHeldBackAndHoldsBackNoOther() throws Exception {
    Queue queue = queue();
    MessageConsumer consumer = consumer(queue);
    MessageProducer producer = sender().createProducer(queue);
    producer.setDeliveryDelay(3_600_000);
    producer.send(sender().createTextMessage("in an hour"));
    producer.setDeliveryDelay(1000);
    Message sent = sender().createTextMessage("in a second");
    producer.send(sent);

    Message received = next(consumer);
    long early = sent.getJMSDeliveryTime() - System.currentTimeMillis();
    assertEquals("in a second", textOf(received));
    assertTrue(early <= 1, "it came " + early + " ms early");
    assertEquals(sent.getJMSDeliveryTime(), received.getJMSDeliveryTime());
    assertEquals(List.of(), rest(consumer, queue));
  }

  @Test
  void theDelayPropertiesOfActiveMqAndArtemisAreHonouredAndARepeatIsRefused() throws Exception {
    onlyAq("other brokers' spellings");
    Queue queue = queue();
    send(queue, text("in an hour", "AMQ_SCHEDULED_DELAY", 3_600_000L));
    send(queue, text("in an hour", "_AMQ_SCHED_DELIVERY", System.currentTimeMillis() + 3_600_000));
    send(queue, text("soon", "AMQ_SCHEDULED_DELAY", 200));
    Message hourly = text("hourly", "AMQ_SCHEDULED_CRON", "0 * * * *");
    String refusal = assertThrows(JMSException.class, () -> send(queue, hourly)).getMessage();
    assertTrue(refusal.contains("AMQ_SCHEDULED_CRON"), refusal);

    MessageConsumer consumer = consumer(queue);
    Message received = next(consumer);
    assertEquals("soon", textOf(received));
    assertEquals(null, received.getObjectProperty("AMQ_SCHEDULED_DELAY"));
    assertEquals(List.of(), rest(consumer, queue));
  }

  @Test
  void anExpiredMessageIsNotDelivered() throws Exception {
    Queue queue = queue();
    MessageProducer producer = sender().createProducer(queue);
    producer.send(sender().createTextMessage("stale"), DeliveryMode.PERSISTENT, 4, 100);
    producer.send(sender().createTextMessage("fresh"), DeliveryMode.PERSISTENT, 4, 3_600_000);
    // The whole time to live passes after the server has the message, however it counts.
    Thread.sleep(200);
    assertEquals(List.of("fresh"), rest(consumer(queue, "jms.localMessageExpiry=false"), queue));
  }

  @Test
  void aGroupStaysWithTheConsumerThatHoldsPartOfIt() throws Exception {
    Queue queue = queue();
    Session session = connect().createSession(Session.CLIENT_ACKNOWLEDGE);
    MessageConsumer first = session.createConsumer(queue, "JMSXGroupID = 'a'");
    send(queue, text("start", "JMSXGroupID", "a"));
    Message held = next(first);

    try (Connection connection = connect()) {
      MessageConsumer other = connection.createSession().createConsumer(queue);
      for (String text : numbers(6)) {
        send(queue, text(text, "JMSXGroupID", "a"));
      }
      send(queue, text("another group", "JMSXGroupID", "b"));
      assertEquals(List.of("another group"), rest(other, queue));
    }
    for (String text : numbers(6)) {
      held.acknowledge();
      held = next(first);
      assertEquals(text, textOf(held));
    }
  }

  @Test
  void aGroupFlowsThroughOneTransaction() throws Exception {
    Queue queue = queue();
    for (String text : numbers(3)) {
      send(queue, text(text, "JMSXGroupID", "a"));
    }
    Session session = connect().createSession(Session.SESSION_TRANSACTED);
    expect(session.createConsumer(queue), numbers(3));
    session.commit();
    session.close();
    assertEquals(List.of(), rest(queue));
  }
}
