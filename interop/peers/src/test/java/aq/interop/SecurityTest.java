package aq.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.Topic;
import java.util.List;
import org.junit.jupiter.api.Test;

/** TLS, logins and grants. */
class SecurityTest extends PeerTest {
  private final String user = unique("user");

  @Override
  Server server() throws Exception {
    return target.secured.get();
  }

  private String url() throws Exception {
    return "amqps://127.0.0.1:" + server().port();
  }

  private Connection logIn(String name, String password) throws Exception {
    var factory = factoryAt(url(), Certificate.LOCALHOST.get().trust());
    return started(factory.createConnection(name, password));
  }

  @Override
  Connection connect(String... options) throws Exception {
    return logIn(Target.ADMIN, Target.PASSWORD);
  }

  /** Logs in as a new user with one grant. */
  private Connection userWho(String privilege, String queue) throws Exception {
    onlyAq("its grants");
    aq().addUser(user, Target.PASSWORD);
    aq().aqctl("user", "grant", privilege, user, "--queue", queue);
    return logIn(user, Target.PASSWORD);
  }

  private static void refused(Threads.Work work) {
    assertThrows(JMSSecurityException.class, work::run);
  }

  @Test
  void everyKindOfBodyCrossesTls() throws Exception {
    Queue queue = queue();
    Samples.sendBodies(sender(), sender().createProducer(queue));
    Samples.checkBodies(consumer(queue));
  }

  @Test
  void aClientMustSpeakTlsAndTrustTheCertificate() throws Exception {
    for (String url : List.of(url(), server().url())) {
      assertThrows(
          JMSException.class,
          () -> started(factoryAt(url).createConnection(Target.ADMIN, Target.PASSWORD)));
    }
    connect().createSession();
  }

  @Test
  void aWrongLoginIsRefused() throws Exception {
    refused(() -> logIn(Target.ADMIN, "wrong"));
    refused(() -> logIn("nobody", Target.PASSWORD));
    refused(() -> logIn(null, null).createSession());
  }

  @Test
  void skippingSaslIsNoWayIn() throws Exception {
    Queue queue = queue();
    var factory = factoryAt(url(), Certificate.LOCALHOST.get().trust(), "amqp.saslLayer=false");
    assertThrows(
        JMSException.class,
        () -> {
          try (Connection connection = factory.createConnection()) {
            send(connection.createSession(), queue, "intruder");
          }
        });
    assertEquals(List.of(), rest(queue));
  }

  @Test
  void enqueueAllowsSendingToThatQueueAlone() throws Exception {
    Queue granted = queue();
    Queue other = queue();
    Session session = userWho("enqueue", granted.getQueueName()).createSession();
    refused(() -> session.createConsumer(granted));
    refused(() -> session.createBrowser(granted).getEnumeration().hasMoreElements());
    refused(() -> session.createProducer(other));
    refused(() -> session.createProducer(null).send(other, session.createTextMessage("no")));
    send(session, granted, "yes");
    assertEquals(List.of("yes"), rest(granted));
    assertEquals(List.of(), rest(other));
  }

  @Test
  void dequeueAllowsReceivingFromThatQueueAlone() throws Exception {
    Queue granted = queue();
    Queue other = queue();
    Topic topic = topic();
    Session session = userWho("dequeue", granted.getQueueName()).createSession();
    refused(() -> session.createProducer(granted));
    refused(() -> session.createConsumer(other));
    refused(() -> session.createConsumer(topic));
    refused(() -> session.createSharedDurableConsumer(topic, unique("spy")));
    send(granted, "a");
    expect(session.createConsumer(granted), "a");
  }

  @Test
  void aGrantOnASubscriberAllowsThatSharedDurableSubscriptionAlone() throws Exception {
    onlyAq("its grants");
    Topic topic = topic();
    String granted = unique("shipping");
    String other = unique("billing");
    aq().aqctl("subscriber", "add", topic.getTopicName(), granted);
    aq().aqctl("subscriber", "add", topic.getTopicName(), other);
    aq().addUser(user, Target.PASSWORD);
    String name = topic.getTopicName();
    aq().aqctl("user", "grant", "dequeue", user, "--queue", name, "--subscriber", granted);
    Session session = logIn(user, Target.PASSWORD).createSession();
    refused(() -> session.createConsumer(topic));
    refused(() -> session.createSharedDurableConsumer(topic, other));
    refused(() -> session.createSharedDurableConsumer(topic, granted, "card = 1"));
    send(topic, "a");
    expect(session.createSharedDurableConsumer(topic, granted), "a");
  }

  @Test
  void aTransactionIsNoWayAroundAGrant() throws Exception {
    Queue other = queue();
    Connection connection = userWho("enqueue", queue().getQueueName());
    Session session = connection.createSession(Session.SESSION_TRANSACTED);
    assertThrows(
        JMSException.class,
        () -> {
          session.createProducer(null).send(other, session.createTextMessage("no"));
          session.commit();
        });
    assertEquals(List.of(), rest(other));
  }

  @Test
  void unsubscribingNeedsAGrantOnTheTopic() throws Exception {
    Session stranger = userWho("dequeue", queue().getQueueName()).createSession();
    Topic topic = topic();
    String name = unique("audit");
    session().createSharedDurableConsumer(topic, name).close();
    send(topic, "kept");
    assertThrows(JMSException.class, () -> stranger.unsubscribe(name));
    expect(session().createSharedDurableConsumer(topic, name), "kept");
  }

  @Test
  void aUserWhoMaySendARequestMayReadItsReply() throws Exception {
    Session session = userWho("enqueue", queue().getQueueName()).createSession();
    TemporaryQueue replies = session.createTemporaryQueue();
    send(replies, "40");
    expect(session.createConsumer(replies), "40");
  }

  @Test
  void aRevokedGrantStopsAnOpenProducer() throws Exception {
    Queue queue = queue();
    Session session = userWho("enqueue", queue.getQueueName()).createSession();
    MessageProducer producer = session.createProducer(queue);
    producer.send(session.createMessage());
    aq().aqctl("user", "revoke", "enqueue", user, "--queue", queue.getQueueName());
    eventually(
        "a send failed",
        () -> fails(JMSException.class, () -> producer.send(session.createMessage())));
  }

  @Test
  void withNoUsersThePrintedTokenIsThePassword() throws Exception {
    onlyAq("its token");
    AqServer fresh = new AqServer(target.newDatabase());
    fresh.start();
    closeLater(fresh::kill);
    String token = fresh.process().await("token: ");
    var factory = factoryAt(fresh.url());
    refused(() -> started(factory.createConnection()).createSession());
    refused(() -> started(factory.createConnection("app", "guest")));
    Session session = started(factory.createConnection("app", token)).createSession();
    TemporaryQueue queue = session.createTemporaryQueue();
    send(session, queue, "a");
    expect(session.createConsumer(queue), "a");
  }

  @Test
  void anonymousAccessCanBeAllowedBesideUsers() throws Exception {
    onlyAq("its --allow-anonymous");
    Queue queue = queue();
    AqServer lenient = AqServer.open(aq().databaseUrl());
    lenient.start();
    closeLater(lenient::kill);
    send(started(factoryAt(lenient.url()).createConnection()).createSession(), queue, "a");
    expect(consumer(queue), "a");
  }
}
