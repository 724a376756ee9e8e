package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.BytesMessage;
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
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What one Java client sends is what another receives. */
class MessageTest extends PeerTest {
  private Queue queue;
  private MessageProducer producer;
  private MessageConsumer consumer;

  @BeforeEach
  void open() throws Exception {
    queue = queue();
    producer = sender().createProducer(queue);
    consumer = consumer(queue);
  }

  private Message roundTrip(Message message) throws JMSException {
    producer.send(message);
    return next(consumer);
  }

  @Test
  void everyKindOfBody() throws Exception {
    Samples.sendBodies(sender(), producer);
    Samples.checkBodies(consumer);
  }

  @Test
  void everyTypeOfProperty() throws Exception {
    Samples.sendProperties(sender(), producer);
    Samples.checkProperties(consumer);
  }

  @Test
  void everyHeader() throws Exception {
    Topic replyTo = topic();
    List<String> sent = Samples.sendHeaders(sender(), producer, replyTo);
    assertEquals(sent, Samples.checkHeaders(consumer, queue, replyTo));
  }

  @Test
  void bodiesWithNothingInThemKeepTheirKinds() throws Exception {
    Session session = sender();
    assertNull(((TextMessage) roundTrip(session.createTextMessage())).getText());
    assertEquals(0, ((BytesMessage) roundTrip(session.createBytesMessage())).getBodyLength());
    assertFalse(
        ((MapMessage) roundTrip(session.createMapMessage())).getMapNames().hasMoreElements());
    assertNull(((ObjectMessage) roundTrip(session.createObjectMessage())).getObject());
    StreamMessage stream = (StreamMessage) roundTrip(session.createStreamMessage());
    assertThrows(MessageEOFException.class, stream::readObject);
  }

  @Test
  void numbersThatJsonLacks() throws Exception {
    for (Object number : List.of(Double.NaN, Float.NEGATIVE_INFINITY, -0.0, Double.MIN_VALUE)) {
      MapMessage message = sender().createMapMessage();
      message.setObject("entry", number);
      message.setObjectProperty("property", number);
      MapMessage received = (MapMessage) roundTrip(message);
      assertEquals(number, received.getObject("entry"));
      assertEquals(number, received.getObjectProperty("property"));
    }
  }

  @Test
  void anObjectInAmqpTypes() throws Exception {
    var order = new HashMap<>(Map.of("lines", new ArrayList<>(List.of(1, "two")), "total", 3L));
    ObjectMessage message = sender().createObjectMessage();
    message.setBooleanProperty("JMS_AMQP_TYPED_ENCODING", true);
    message.setObject(order);
    assertEquals(order, ((ObjectMessage) roundTrip(message)).getObject());
  }

  @Test
  void idsKeepTheirAmqpTypes() throws Exception {
    for (String type : List.of("DEFAULT", "UUID", "UUID_STRING", "PREFIXED_UUID_STRING")) {
      Session session = session("jms.messageIDPolicy.messageIDType=" + type);
      Message message = session.createMessage();
      session.createProducer(queue).send(message);
      assertEquals(message.getJMSMessageID(), next(consumer).getJMSMessageID());
    }
    String uuid = "ID:AMQP_UUID:0f8fad5b-d9cb-469f-a165-70867728950e";
    for (String id : List.of("plain", "ID:a", "ID:AMQP_ULONG:17", "ID:AMQP_BINARY:00FF", uuid)) {
      Message message = sender().createMessage();
      message.setJMSCorrelationID(id);
      assertEquals(id, roundTrip(message).getJMSCorrelationID());
    }
  }

  @Test
  void aMessageNeedsNoIdAndNoTimestamp() throws Exception {
    producer.setDisableMessageID(true);
    producer.setDisableMessageTimestamp(true);
    producer.send(sender().createTextMessage("a"));
    producer.send(sender().createTextMessage("b"));
    expect(consumer, "a", "b");
  }

  @Test
  void aReceivedMessageCanBeSentOn() throws Exception {
    Message first = roundTrip(text("a", "size", 3));
    Queue other = queue();
    send(other, first);
    Message second = next(consumer(other));
    assertEquals("a#1", counted(second));
    assertEquals(3, second.getObjectProperty("size"));
    assertEquals(other, second.getJMSDestination());
    assertEquals(first.getJMSMessageID(), second.getJMSMessageID());
  }
}
