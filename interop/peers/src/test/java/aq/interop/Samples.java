package aq.interop;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.BytesMessage;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageEOFException;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/** A message of every kind, and its check. The literals mirror `interop/rust/peer.rs`. */
final class Samples {
  private static final String TEXT = "Grüße, 世界 🦀 \"quoted\" \\ \0 end";
  private static final byte[] BYTES = {0, 1, 127, -128, -1};

  private Samples() {}

  private static Map<String, Object> properties() {
    Map<String, Object> values = new LinkedHashMap<>();
    values.put("aBoolean", true);
    values.put("aByte", (byte) -128);
    values.put("aShort", (short) -32_768);
    values.put("anInt", 2_147_483_647);
    values.put("aSmallInt", 1);
    values.put("aLong", -9_223_372_036_854_775_807L);
    values.put("aSmallLong", 1L);
    values.put("aFloat", 0.1f);
    values.put("aDouble", 0.1);
    values.put("aWholeDouble", 2.0);
    values.put("aString", "Grüße 🦀");
    values.put("anEmptyString", "");
    values.put("aNull", null);
    return values;
  }

  private static Map<String, Object> entries() {
    Map<String, Object> values = properties();
    values.put("aChar", 'é');
    values.put("someBytes", BYTES);
    return values;
  }

  /** Longer than the longest frame that Qpid JMS accepts. */
  private static byte[] large() {
    byte[] bytes = new byte[1_500_000];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) (i % 251);
    }
    return bytes;
  }

  static void sendBodies(Session session, MessageProducer producer) throws JMSException {
    producer.send(session.createMessage());
    producer.send(session.createTextMessage(TEXT));
    producer.send(session.createTextMessage(""));
    for (byte[] bytes : List.of(BYTES, large())) {
      BytesMessage message = session.createBytesMessage();
      message.writeBytes(bytes);
      producer.send(message);
    }
    MapMessage map = session.createMapMessage();
    StreamMessage stream = session.createStreamMessage();
    for (var entry : entries().entrySet()) {
      map.setObject(entry.getKey(), entry.getValue());
      stream.writeObject(entry.getValue());
    }
    producer.send(map);
    producer.send(stream);
    producer.send(session.createObjectMessage("lamp"));
  }

  static void checkBodies(MessageConsumer consumer) throws JMSException {
    checkPlain(PeerTest.next(consumer));
    assertEquals(TEXT, next(consumer, TextMessage.class).getText());
    assertEquals("", next(consumer, TextMessage.class).getText());
    assertArrayEquals(BYTES, next(consumer, BytesMessage.class).getBody(byte[].class));
    assertArrayEquals(large(), next(consumer, BytesMessage.class).getBody(byte[].class));

    MapMessage map = next(consumer, MapMessage.class);
    StreamMessage stream = next(consumer, StreamMessage.class);
    assertEquals(entries().keySet(), names(map.getMapNames()));
    for (var entry : entries().entrySet()) {
      Object[] expected = {entry.getValue(), entry.getValue()};
      Object[] found = {map.getObject(entry.getKey()), stream.readObject()};
      assertArrayEquals(expected, found, entry.getKey());
    }
    assertThrows(MessageEOFException.class, stream::readObject);
    assertEquals("lamp", next(consumer, ObjectMessage.class).getObject());
  }

  private static void checkPlain(Message message) throws JMSException {
    for (Class<?> kind :
        List.of(
            TextMessage.class,
            BytesMessage.class,
            MapMessage.class,
            StreamMessage.class,
            ObjectMessage.class)) {
      assertFalse(kind.isInstance(message), "a message with no body came as " + kind);
    }
    assertEquals(4, message.getJMSPriority());
    assertEquals(DeliveryMode.PERSISTENT, message.getJMSDeliveryMode());
    assertEquals(0, message.getJMSExpiration());
    assertNull(message.getJMSCorrelationID());
    assertNull(message.getJMSType());
    assertNull(message.getJMSReplyTo());
    assertEquals(Map.of(), propertiesOf(message));
  }

  static void sendProperties(Session session, MessageProducer producer) throws JMSException {
    Message message = session.createTextMessage("properties");
    for (var entry : properties().entrySet()) {
      message.setObjectProperty(entry.getKey(), entry.getValue());
    }
    producer.send(message);
  }

  static void checkProperties(MessageConsumer consumer) throws JMSException {
    assertEquals(properties(), propertiesOf(PeerTest.next(consumer)));
  }

  /** Gives the headers that differ from run to run. */
  static List<String> sendHeaders(Session session, MessageProducer producer, Topic replyTo)
      throws JMSException {
    Message message = session.createTextMessage("headers");
    message.setJMSCorrelationID("order 17");
    message.setJMSType("invoice");
    message.setJMSReplyTo(replyTo);
    message.setStringProperty("JMSXGroupID", "customer 5");
    message.setIntProperty("JMSXGroupSeq", 3);
    producer.setDeliveryDelay(20);
    producer.send(message, DeliveryMode.NON_PERSISTENT, 2, 3_600_000);
    return varyingHeaders(message);
  }

  /** Gives the headers that differ from run to run. */
  static List<String> checkHeaders(MessageConsumer consumer, Queue queue, Topic replyTo)
      throws JMSException {
    Message message = PeerTest.next(consumer);
    assertEquals("headers#1", PeerTest.counted(message));
    assertEquals(2, message.getJMSPriority());
    assertEquals(DeliveryMode.NON_PERSISTENT, message.getJMSDeliveryMode());
    assertEquals("order 17", message.getJMSCorrelationID());
    assertEquals("invoice", message.getJMSType());
    assertEquals(queue, message.getJMSDestination());
    assertEquals(replyTo, message.getJMSReplyTo());
    assertEquals("customer 5", message.getObjectProperty("JMSXGroupID"));
    assertEquals(3, message.getObjectProperty("JMSXGroupSeq"));
    return varyingHeaders(message);
  }

  private static List<String> varyingHeaders(Message message) throws JMSException {
    return List.of(
        "JMSMessageID " + message.getJMSMessageID(),
        "JMSTimestamp " + message.getJMSTimestamp(),
        "JMSDeliveryTime " + message.getJMSDeliveryTime(),
        "JMSExpiration " + message.getJMSExpiration());
  }

  private static Map<String, Object> propertiesOf(Message message) throws JMSException {
    Map<String, Object> values = new HashMap<>();
    for (String name : names(message.getPropertyNames())) {
      if (!name.startsWith("JMSX")) {
        values.put(name, message.getObjectProperty(name));
      }
    }
    return values;
  }

  private static Set<String> names(Enumeration<?> names) {
    return Collections.list(names).stream().map(String.class::cast).collect(Collectors.toSet());
  }

  private static <T> T next(MessageConsumer consumer, Class<T> kind) throws JMSException {
    return assertInstanceOf(kind, PeerTest.next(consumer));
  }
}
