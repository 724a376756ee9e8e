package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A listener keeps no state of its own, so a client may come to any of a database's listeners. */
class TwoListenersTest extends PeerTest {
  private static final Map<Target, AqServer> SECOND = new EnumMap<>(Target.class);

  private AqServer second;

  @BeforeEach
  void startSecond() throws Exception {
    onlyAq("two listeners on one database");
    synchronized (SECOND) {
      second = SECOND.get(target);
      if (second == null) {
        second = AqServer.open(aq().databaseUrl());
        second.start();
        SECOND.put(target, second);
      }
    }
  }

  private Session elsewhere(String... options) throws Exception {
    return started(factoryAt(second.url(), options).createConnection()).createSession();
  }

  @Test
  void queuesTopicsAndTemporaryQueuesSpanThem() throws Exception {
    Session session = elsewhere();
    for (Destination destination : List.of(queue(), topic(), session.createTemporaryQueue())) {
      MessageConsumer consumer = session.createConsumer(destination);
      send(destination, "a", "b");
      assertEquals(List.of("a", "b"), rest(consumer, destination));
    }
  }

  @Test
  void aClientIdAndItsSubscriptionMoveFromOneToTheOther() throws Exception {
    String clientId = "jms.clientID=" + unique("client");
    Topic topic = topic();
    try (Connection connection = connect(clientId)) {
      connection.createSession().createDurableConsumer(topic, "news");
      assertThrows(InvalidClientIDException.class, () -> elsewhere(clientId));
    }
    send(topic, "a");
    expect(elsewhere(clientId).createDurableConsumer(topic, "news"), "a");
  }

  @Test
  void aSharedSubscriptionSpansThem() throws Exception {
    Topic topic = topic();
    String name = unique("workers");
    MessageConsumer here = session(NO_PREFETCH).createSharedConsumer(topic, name);
    MessageConsumer there = elsewhere(NO_PREFETCH).createSharedConsumer(topic, name);
    send(topic, "a", "b", "c");
    expect(here, "a");
    expect(there, "b");
    here.close();
    assertEquals(List.of("c"), rest(there, topic));
  }
}
