package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import jakarta.jms.TransactionRolledBackException;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class TransactionTest extends PeerTest {
  private Queue from;
  private Queue to;

  @BeforeEach
  void createQueues() throws Exception {
    from = queue();
    to = queue();
  }

  private static Session transacted(Connection connection) throws JMSException {
    return connection.createSession(Session.SESSION_TRANSACTED);
  }

  /** Moves one message, and leaves the transaction open with both halves at the server. */
  private Session beginMove(Connection connection) throws Exception {
    send(from, "order");
    Session session = transacted(connection);
    MessageConsumer consumer = session.createConsumer(from);
    expectCounted(consumer, "order#1");
    session.createProducer(to).send(session.createTextMessage("shipment"));
    assertNull(consumer.receiveNoWait());
    return session;
  }

  private void expectNoMove() throws Exception {
    MessageConsumer consumer = consumer(from);
    expectCounted(consumer, "order#2");
    assertEquals(List.of(), rest(consumer, from));
    assertEquals(List.of(), rest(to));
  }

  @Test
  void aCommitPublishesAndConsumesTogether() throws Exception {
    try (Connection connection = connect()) {
      Session session = beginMove(connection);
      assertEquals(List.of(), rest(to));
      session.commit();
      assertEquals(List.of("shipment"), rest(to));
    }
    assertEquals(List.of(), rest(from));
  }

  @Test
  void aRollbackUndoesBoth() throws Exception {
    Session session = beginMove(connect(NO_PREFETCH));
    session.rollback();
    session.commit();
    expectNoMove();
  }

  @Test
  void closingTheSessionRollsBack() throws Exception {
    beginMove(connect()).close();
    expectNoMove();
  }

  @Test
  void losingTheConnectionRollsBack() throws Exception {
    Relay relay = relay();
    Session session = beginMove(connectThrough(relay));
    relay.cut();
    assertThrows(JMSException.class, session::commit);
    expectNoMove();
  }

  @Test
  void eachRollbackIsCountedAndKeepsTheOrder() throws Exception {
    send(from, "a", "b");
    try (Connection connection = connect()) {
      Session session = transacted(connection);
      MessageConsumer consumer = session.createConsumer(from);
      for (int count = 1; count <= 3; count++) {
        session.rollback();
        expectCounted(consumer, "a#" + count, "b#" + count);
      }
      session.commit();
    }
    assertEquals(List.of(), rest(from));
  }

  @Test
  void aCommitLeavesWhatWasOnlyPrefetched() throws Exception {
    send(from, "a", "b", "c");
    try (Connection connection = connect()) {
      Session session = transacted(connection);
      expect(session.createConsumer(from), "a");
      session.commit();
    }
    assertEquals(List.of("b", "c"), rest(from));
  }

  @Test
  void aCommitCoversConsumersAndProducersThatHaveClosed() throws Exception {
    send(from, "order");
    try (Connection connection = connect()) {
      Session session = transacted(connection);
      try (MessageConsumer consumer = session.createConsumer(from)) {
        expect(consumer, "order");
      }
      send(session, to, "shipment");
      session.commit();
    }
    assertEquals(List.of(), rest(from));
    assertEquals(List.of("shipment"), rest(to));
  }

  @Test
  void theSessionsOfAConnectionHaveTransactionsOfTheirOwn() throws Exception {
    Connection connection = connect();
    Session kept = transacted(connection);
    Session undone = transacted(connection);
    send(undone, to, "undone");
    send(kept, to, "kept");
    kept.commit();
    undone.rollback();
    assertEquals(List.of("kept"), rest(to));
  }

  @Test
  void aTransactionSpansQueuesAndTopics() throws Exception {
    Topic topic = topic();
    Session session = transacted(connect());
    MessageConsumer subscriber = session.createSharedDurableConsumer(topic, unique("audit"));
    MessageProducer anonymous = session.createProducer(null);
    anonymous.send(topic, session.createTextMessage("undone"));
    session.rollback();
    anonymous.send(topic, session.createTextMessage("news"));
    anonymous.send(to, session.createTextMessage("job"));
    session.commit();

    assertEquals(List.of("job"), rest(to));
    expectCounted(subscriber, "news#1");
    session.rollback();
    expectCounted(subscriber, "news#2");
  }

  @Test
  void aTransactionMayBeLargerThanTheCredit() throws Exception {
    String[] texts = numbers(1200);
    try (Connection connection = connect()) {
      Session session = transacted(connection);
      send(session, to, texts);
      session.commit();
      expect(session.createConsumer(to), texts);
      session.commit();
    }
    assertEquals(List.of(), rest(to));
  }

  @Test
  void aCommitThatCannotStoreOneSendDoesNothing() throws Exception {
    onlyAq("a stopped queue");
    Session session = beginMove(connect(NO_PREFETCH));
    Queue stopped = queue();
    MessageProducer producer = session.createProducer(stopped);
    producer.send(session.createTextMessage("invoice"));
    aq().aqctl("queue", "stop", stopped.getQueueName(), "--enqueue");
    assertThrows(TransactionRolledBackException.class, session::commit);
    expectNoMove();
  }
}
