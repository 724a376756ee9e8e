package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import java.util.ArrayList;
import java.util.List;
import org.apache.qpid.jms.JmsTemporaryQueue;
import org.junit.jupiter.api.Test;

class TemporaryTest extends PeerTest {
  private void expectToGo(Destination destination) throws Exception {
    eventually(
        destination + " went",
        () -> fails(unknownAddress(), () -> send(destination, "anybody there?")));
  }

  @Test
  void aReplyComesToATemporaryQueueOrTopic() throws Exception {
    Queue requests = queue();
    MessageConsumer service = consumer(requests);
    Session client = session();
    for (Destination replyTo :
        List.of(client.createTemporaryQueue(), client.createTemporaryTopic())) {
      MessageConsumer replies = client.createConsumer(replyTo);
      Message sent = client.createTextMessage("price?");
      sent.setJMSReplyTo(replyTo);
      client.createProducer(requests).send(sent);

      Message request = next(service);
      assertEquals(replyTo, request.getJMSReplyTo());
      Message answer = sender().createTextMessage("40");
      answer.setJMSCorrelationID(request.getJMSMessageID());
      sender().createProducer(null).send(request.getJMSReplyTo(), answer);

      Message reply = next(replies);
      assertEquals("40", textOf(reply));
      assertEquals(sent.getJMSMessageID(), reply.getJMSCorrelationID());
      assertEquals(replyTo, reply.getJMSDestination());
    }
  }

  @Test
  void aTemporaryQueueKeepsMessagesAndOutlivesItsSession() throws Exception {
    Connection connection = connect();
    Session session = connection.createSession();
    TemporaryQueue queue = session.createTemporaryQueue();
    assertNotEquals(queue, session.createTemporaryQueue());
    session.close();
    send(queue, "a", "b");
    expect(connection.createSession().createConsumer(queue), "a", "b");
  }

  @Test
  void aTemporaryTopicCopiesToEachSubscriber() throws Exception {
    Session session = session();
    TemporaryTopic topic = session.createTemporaryTopic();
    List<MessageConsumer> both =
        List.of(session.createConsumer(topic), session.createConsumer(topic));
    send(topic, "a");
    for (MessageConsumer consumer : both) {
      expect(consumer, "a");
    }
  }

  @Test
  void aTemporaryQueueGoesWhenItIsDeleted() throws Exception {
    TemporaryQueue queue = session().createTemporaryQueue();
    // By name, so that the client cannot answer from what it knows.
    Queue byName = new JmsTemporaryQueue(queue.getQueueName());
    send(byName, "a");
    queue.delete();
    expectToGo(byName);
  }

  @Test
  void aTemporaryQueueGoesWithItsConnection() throws Exception {
    Relay relay = relay();
    Connection closing = connect();
    List<Queue> queues = new ArrayList<>();
    for (Connection owner : List.of(closing, connectThrough(relay))) {
      Queue queue =
          new JmsTemporaryQueue(owner.createSession().createTemporaryQueue().getQueueName());
      send(queue, "a");
      queues.add(queue);
    }
    closing.close();
    expectToGo(queues.get(0));
    relay.cut();
    expectToGo(queues.get(1));
  }
}
