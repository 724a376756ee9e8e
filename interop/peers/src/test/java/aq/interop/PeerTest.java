package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.fail;
import static org.junit.jupiter.api.Assumptions.abort;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.MethodSource;

/** Runs each test of a subclass against each target, and closes what the test opened. */
@ParameterizedClass(name = "{0}")
@MethodSource("aq.interop.RunTests#targets")
abstract class PeerTest {
  static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";
  private static final String SENTINEL = "the end";
  private static final AtomicInteger NAMES = new AtomicInteger();

  @Parameter Target target;
  private final Deque<AutoCloseable> opened = new ConcurrentLinkedDeque<>();
  private Session sender;

  @AfterEach
  void closeAll() throws Exception {
    for (AutoCloseable each : opened) {
      each.close();
    }
  }

  <T extends AutoCloseable> T closeLater(T resource) {
    opened.push(resource);
    return resource;
  }

  Server server() throws Exception {
    return target.open.get();
  }

  /** Skips the test for Artemis. */
  void onlyAq(String subject) {
    if (target == Target.ARTEMIS) {
      abort("this concerns AQ alone: " + subject);
    }
  }

  /** How a send to an unknown address fails. Artemis does not always name the cause. */
  Class<? extends JMSException> unknownAddress() {
    return target == Target.ARTEMIS ? JMSException.class : InvalidDestinationException.class;
  }

  AqServer aq() throws Exception {
    return (AqServer) server();
  }

  static String unique(String prefix) {
    return prefix + "_" + NAMES.incrementAndGet();
  }

  Queue queue() throws Exception {
    String name = unique("queue");
    server().createQueue(name);
    return new JmsQueue(name);
  }

  Topic topic() throws Exception {
    String name = unique("topic");
    server().createTopic(name);
    return new JmsTopic(name);
  }

  /** The time-outs only turn a hang into a failure. */
  static JmsConnectionFactory factoryAt(String url, String... options) {
    var factory =
        new JmsConnectionFactory(options.length == 0 ? url : url + "?" + String.join("&", options));
    factory.setConnectTimeout(PATIENCE);
    factory.setRequestTimeout(PATIENCE);
    factory.setSendTimeout(PATIENCE);
    return factory;
  }

  JmsConnectionFactory factory(String... options) throws Exception {
    return factoryAt(server().url(), options);
  }

  Connection started(Connection connection) throws JMSException {
    closeLater(connection).start();
    return connection;
  }

  Connection connect(String... options) throws Exception {
    return started(factory(options).createConnection());
  }

  Connection connectThrough(Relay relay, String... options) throws Exception {
    Connection connection = factoryAt(relay.url(), options).createConnection();
    closeLater(() -> closeBroken(connection));
    connection.start();
    return connection;
  }

  static void closeBroken(Connection connection) {
    try {
      connection.close();
    } catch (JMSException expected) {
      // The client may learn of the break only now.
    }
  }

  Relay relay() throws Exception {
    return closeLater(new Relay(server()));
  }

  /** A session that acknowledges automatically, on a connection of its own. */
  Session session(String... options) throws Exception {
    return connect(options).createSession();
  }

  MessageConsumer consumer(Destination from, String... options) throws Exception {
    return session(options).createConsumer(from);
  }

  /** A session for this test's sends, on another connection than any consumer's. */
  Session sender() throws Exception {
    if (sender == null) {
      sender = session();
    }
    return sender;
  }

  void send(Destination to, String... texts) throws Exception {
    send(sender(), to, texts);
  }

  static void send(Session session, Destination to, String... texts) throws JMSException {
    try (MessageProducer producer = session.createProducer(to)) {
      for (String text : texts) {
        producer.send(session.createTextMessage(text));
      }
    }
  }

  void send(Destination to, Message message) throws Exception {
    try (MessageProducer producer = sender().createProducer(to)) {
      producer.send(message);
    }
  }

  /** A text with one property. */
  Message text(String text, String property, Object value) throws Exception {
    Message message = sender().createTextMessage(text);
    message.setObjectProperty(property, value);
    return message;
  }

  static String[] numbers(int count) {
    return IntStream.range(0, count).mapToObj("%04d"::formatted).toArray(String[]::new);
  }

  static Message next(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(PATIENCE);
    assertNotNull(message, "no message came");
    return message;
  }

  static <T> T next(BlockingQueue<T> events) throws InterruptedException {
    T event = events.poll(PATIENCE, TimeUnit.MILLISECONDS);
    assertNotNull(event, "nothing happened");
    return event;
  }

  static String textOf(Message message) throws JMSException {
    return message.getBody(String.class);
  }

  /** The text and the delivery count, as `text#1`. */
  static String counted(Message message) throws JMSException {
    int count = message.getIntProperty("JMSXDeliveryCount");
    assertEquals(count > 1, message.getJMSRedelivered());
    return textOf(message) + "#" + count;
  }

  static void expect(MessageConsumer consumer, String... texts) throws JMSException {
    for (String text : texts) {
      assertEquals(text, textOf(next(consumer)));
    }
  }

  static void expectCounted(MessageConsumer consumer, String... texts) throws JMSException {
    for (String text : texts) {
      assertEquals(text, counted(next(consumer)));
    }
  }

  /**
   * All that the consumer gets ahead of a message sent now, which proves absence without a wait.
   */
  List<String> rest(MessageConsumer consumer, Destination via) throws Exception {
    String sentinel = unique(SENTINEL);
    send(via, sentinel);
    List<String> texts = new ArrayList<>();
    for (String text; !sentinel.equals(text = textOf(next(consumer))); ) {
      if (!text.startsWith(SENTINEL)) {
        texts.add(text);
      }
    }
    return texts;
  }

  /** Takes all that the queue holds. */
  List<String> rest(Queue queue) throws Exception {
    try (Connection connection = connect()) {
      return rest(connection.createSession().createConsumer(queue), queue);
    }
  }

  /** For what a server does some time after an event, with no signal to the client. */
  static void eventually(String what, Callable<Boolean> condition) throws Exception {
    long end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE);
    while (!condition.call()) {
      if (System.nanoTime() > end) {
        fail("it never happened that " + what);
      }
      Thread.sleep(50);
    }
  }

  static boolean fails(Class<? extends JMSException> kind, Threads.Work work) throws Exception {
    try {
      work.run();
      return false;
    } catch (JMSException e) {
      if (!kind.isInstance(e)) {
        throw e;
      }
      return true;
    }
  }
}
