package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class SubscriptionTest extends PeerTest {
  private final String name = unique("Subscription.of-a-test");
  private final String clientId = "jms.clientID=" + unique("client");
  private Topic topic;

  @BeforeEach
  void createTopic() throws Exception {
    topic = topic();
  }

  /** Two consumers without a prefetch take turns, so each message must come to exactly one. */
  private void expectToShare(MessageConsumer one, MessageConsumer other) throws Exception {
    send(topic, "a", "b", "c", "d");
    expect(one, "a");
    expect(other, "b", "c");
    expect(one, "d");
    assertNull(other.receiveNoWait());
  }

  @Test
  void eachSubscriberGetsWhatIsSentWhileItListens() throws Exception {
    send(topic, "to nobody");
    MessageConsumer first = consumer(topic);
    send(topic, "a");
    MessageConsumer second = consumer(topic);
    send(topic, "b");
    assertEquals(List.of("a", "b"), rest(first, topic));
    assertEquals(List.of("b"), rest(second, topic));
  }

  @Test
  void noLocalKeepsOutTheConnectionsOwnMessages() throws Exception {
    Connection connection = connect();
    MessageConsumer choosy = connection.createSession().createConsumer(topic, null, true);
    MessageConsumer plain = connection.createSession().createConsumer(topic);
    send(connection.createSession(), topic, "own");
    send(topic, "foreign");
    assertEquals(List.of("foreign"), rest(choosy, topic));
    assertEquals(List.of("own", "foreign"), rest(plain, topic));
  }

  @Test
  void durableNoLocalKeepsOutTheMessagesOfItsClientId() throws Exception {
    try (Connection connection = connect(clientId)) {
      connection.createSession().createDurableConsumer(topic, name, null, true);
    }
    Session session = session(clientId);
    send(session, topic, "own");
    send(topic, "foreign");
    MessageConsumer consumer = session.createDurableConsumer(topic, name, null, true);
    assertEquals(List.of("foreign"), rest(consumer, topic));
  }

  @Test
  void aDurableSubscriptionCollectsWhileItsClientIsAway() throws Exception {
    try (Connection connection = connect(clientId)) {
      MessageConsumer consumer = connection.createSession().createDurableConsumer(topic, name);
      send(topic, "a");
      expect(consumer, "a");
    }
    send(topic, "b", "c");
    MessageConsumer consumer = session(clientId).createDurableConsumer(topic, name);
    assertEquals(List.of("b", "c"), rest(consumer, topic));
  }

  @Test
  void aNameBelongsToItsClientId() throws Exception {
    MessageConsumer one = session(clientId).createDurableConsumer(topic, name);
    MessageConsumer other = session(clientId + "b").createDurableConsumer(topic, name);
    MessageConsumer global = session().createSharedDurableConsumer(topic, name);
    send(topic, "a");
    for (MessageConsumer consumer : List.of(one, other, global)) {
      expect(consumer, "a");
    }
  }

  @Test
  void unsubscribingDropsTheBacklog() throws Exception {
    try (Connection connection = connect(clientId)) {
      connection.createSession().createDurableConsumer(topic, name).close();
    }
    send(topic, "dropped");
    Session session = session(clientId);
    session.unsubscribe(name);
    assertThrows(InvalidDestinationException.class, () -> session.unsubscribe(name));
    assertEquals(List.of(), rest(session.createDurableConsumer(topic, name), topic));
  }

  @Test
  void anotherSelectorStartsADurableSubscriptionAfresh() throws Exception {
    Session session = session(clientId);
    session.createDurableConsumer(topic, name, "size = 1", false).close();
    send(topic, text("kept", "size", 1));
    try (MessageConsumer same = session.createDurableConsumer(topic, name, "size = 1", false)) {
      expect(same, "kept");
    }
    send(topic, text("dropped", "size", 1));
    MessageConsumer changed = session.createDurableConsumer(topic, name, "size > 0", false);
    send(topic, text("new", "size", 2));
    expect(changed, "new");
  }

  @Test
  void anotherTopicStartsADurableSubscriptionAfresh() throws Exception {
    Session session = session(clientId);
    session.createDurableConsumer(topic, name).close();
    send(topic, "dropped");
    Topic other = topic();
    MessageConsumer moved = session.createDurableConsumer(other, name);
    send(topic, "to the old topic");
    assertEquals(List.of(), rest(moved, other));
  }

  @Test
  void anUnsharedSubscriptionHasOneConsumer() throws Exception {
    Session session = session(clientId);
    MessageConsumer consumer = session.createDurableConsumer(topic, name);
    assertThrows(JMSException.class, () -> session.createDurableConsumer(topic, name));
    assertThrows(JMSException.class, () -> session.createSharedDurableConsumer(topic, name));
    assertThrows(JMSException.class, () -> session.unsubscribe(name));
    assertEquals(List.of(), rest(consumer, topic));
  }

  @Test
  void aSharedSubscriptionSpansConnections() throws Exception {
    expectToShare(
        session(NO_PREFETCH).createSharedConsumer(topic, name),
        session(NO_PREFETCH).createSharedConsumer(topic, name));
  }

  @Test
  void aSharedDurableSubscriptionSpansConnections() throws Exception {
    expectToShare(
        session(NO_PREFETCH).createSharedDurableConsumer(topic, name),
        session(NO_PREFETCH).createSharedDurableConsumer(topic, name));
  }

  @Test
  void sharedSubscriptionsOfOneClientId() throws Exception {
    Session session = session(clientId, NO_PREFETCH);
    MessageConsumer durable = session.createSharedDurableConsumer(topic, name);
    // The durable subscription of the same name is another one.
    expectToShare(
        session.createSharedConsumer(topic, name), session.createSharedConsumer(topic, name));
    expect(durable, "a", "b", "c", "d");
    expectToShare(durable, session.createSharedDurableConsumer(topic, name));
  }

  @Test
  void aSharedSubscriptionEndsWithItsLastConsumer() throws Exception {
    MessageConsumer first = session(NO_PREFETCH).createSharedConsumer(topic, name);
    MessageConsumer last = session(NO_PREFETCH).createSharedConsumer(topic, name);
    send(topic, "kept");
    first.close();
    expect(last, "kept");
    last.close();
    eventually(
        "the backlog went",
        () -> {
          send(topic, "dropped");
          try (Connection connection = connect()) {
            return rest(connection.createSession().createSharedConsumer(topic, name), topic)
                .isEmpty();
          }
        });
  }

  @Test
  void aSharedDurableSubscriptionLastsUntilItIsUnsubscribed() throws Exception {
    try (Connection connection = connect()) {
      connection.createSession().createSharedDurableConsumer(topic, name);
    }
    send(topic, "kept");
    Session session = session();
    try (MessageConsumer consumer = session.createSharedDurableConsumer(topic, name)) {
      expect(consumer, "kept");
    }
    send(topic, "dropped");
    session().unsubscribe(name);
    assertEquals(List.of(), rest(session.createSharedDurableConsumer(topic, name), topic));
  }

  @Test
  void aSharedDurableSubscriptionInUseCannotBeChanged() throws Exception {
    MessageConsumer consumer = session().createSharedDurableConsumer(topic, name, "size = 1");
    Session other = session();
    assertThrows(
        JMSException.class, () -> other.createSharedDurableConsumer(topic, name, "size = 2"));
    Topic elsewhere = topic();
    assertThrows(
        JMSException.class, () -> other.createSharedDurableConsumer(elsewhere, name, "size = 1"));
    send(topic, text("a", "size", 1));
    expect(consumer, "a");
  }

  @Test
  void aSharedSubscriptionInUseCannotBeChanged() throws Exception {
    MessageConsumer consumer = session().createSharedConsumer(topic, name, "size = 1");
    Session other = session();
    assertThrows(JMSException.class, () -> other.createSharedConsumer(topic, name, "size = 2"));
    send(topic, text("a", "size", 1));
    expect(consumer, "a");
  }

  @Test
  void aSubscriptionInUseElsewhereCannotBeUnsubscribed() throws Exception {
    onlyAq("the standard leaves this open, and Artemis allows it");
    MessageConsumer consumer = session().createSharedDurableConsumer(topic, name);
    Session other = session();
    assertThrows(JMSException.class, () -> other.unsubscribe(name));
    assertEquals(List.of(), rest(consumer, topic));
  }
}
