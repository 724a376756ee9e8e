package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import jakarta.jms.Connection;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/**
 * Kills in mid-flow. Clients with failover keep a ledger of what was accepted and what came, and
 * transactions pass a fixed set of tokens to and fro between two queues.
 */
@Order(2)
class KillTest extends PeerTest {
  private static final String[] TOKENS = numbers(60);
  private static final String[] SHORT_LEASE = {"--lease-time", "5s"};
  private static final int KILLS = 2;
  private static final int STEPS_BETWEEN_KILLS = 25;

  private final Set<String> accepted = ConcurrentHashMap.newKeySet();
  private final Set<String> received = ConcurrentHashMap.newKeySet();
  private Server server;
  private Relay relay;

  @Override
  Server server() {
    return server;
  }

  @Override
  JmsConnectionFactory factory(String... options) {
    return factoryAt(relay.url(), options);
  }

  @Test
  void killingTheServerLosesNothing() throws Exception {
    start(target.newServer(SHORT_LEASE));
    survive(
        () -> {
          relay.leadTo(null);
          server.kill();
          server.start();
          relay.leadTo(server);
        });
  }

  @Test
  void aCrashOfTheDatabaseLosesNothing() throws Exception {
    assumeTrue(target == Target.POSTGRES, "only PostgreSQL is a process of its own");
    Postgres postgres = new Postgres(Postgres.UNSYNCED);
    closeLater(postgres::crash);
    start(AqServer.open(postgres.createDatabase(), SHORT_LEASE));
    survive(
        () -> {
          postgres.crash();
          postgres.start();
        });
  }

  private void start(Server fresh) throws Exception {
    server = fresh;
    server.start();
    closeLater(server::kill);
    relay = relay();
  }

  private void survive(Threads.Work killAndRestart) throws Exception {
    Queue flow = queue();
    Queue left = queue();
    Queue right = queue();
    Queue held = queue();
    try (Connection connection = connect()) {
      send(connection.createSession(), left, TOKENS);
    }

    Worker producer = closeLater(new Worker("producer", withFailover(), produce(flow)));
    Worker consumer = closeLater(new Worker("consumer", withFailover(), consume(flow)));
    // No failover for these: it may carry a receive over into the next connection's transaction.
    var plain = factory("jms.prefetchPolicy.all=2");
    Worker there = closeLater(new Worker("mover", plain, move(left, right)));
    Worker back = closeLater(new Worker("mover back", plain, move(right, left)));
    List<Worker> workers = List.of(producer, consumer, there, back);

    for (int kill = 1; kill <= KILLS; kill++) {
      awaitFlow(workers);
      Connection holder = kill == KILLS ? hold(held) : null;
      killAndRestart.run();
      awaitFlow(workers);
      if (holder != null) {
        closeBroken(holder);
      }
    }

    for (Worker worker : List.of(producer, there, back)) {
      worker.close();
    }
    // When this one is back, so is the rest of what the dead process held.
    expect(consumer(held), "unsettled");
    awaitLedger();
    assertEquals(List.of(TOKENS), collectTokens(left, right));
  }

  private static void awaitFlow(List<Worker> workers) throws Exception {
    for (Worker worker : workers) {
      worker.awaitSteps(STEPS_BETWEEN_KILLS);
    }
  }

  private Connection hold(Queue queue) throws Exception {
    Connection connection = connectThrough(relay);
    Session session = connection.createSession(Session.CLIENT_ACKNOWLEDGE);
    send(session, queue, "unsettled");
    expect(session.createConsumer(queue), "unsettled");
    return connection;
  }

  private void awaitLedger() throws Exception {
    try {
      eventually("all that was accepted came", () -> received.containsAll(accepted));
    } finally {
      accepted.removeAll(received);
      assertEquals(Set.of(), accepted, "accepted and lost");
    }
  }

  /** Takes the tokens until none is missing or time is up, and then any copies. */
  private List<String> collectTokens(Queue left, Queue right) throws Exception {
    List<String> tokens = new ArrayList<>();
    long end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE);
    MessageConsumer fromLeft = consumer(left);
    MessageConsumer fromRight = consumer(right);
    do {
      tokens.addAll(rest(fromLeft, left));
      tokens.addAll(rest(fromRight, right));
    } while (!tokens.containsAll(List.of(TOKENS)) && System.nanoTime() < end);
    Collections.sort(tokens);
    return tokens;
  }

  private JmsConnectionFactory withFailover() {
    return factoryAt(
        "failover:(" + relay.url() + ")",
        "failover.maxReconnectDelay=200",
        "jms.prefetchPolicy.all=20");
  }

  private Worker.Job produce(Queue queue) {
    AtomicInteger count = new AtomicInteger();
    return connection -> {
      Session session = connection.createSession();
      MessageProducer producer = session.createProducer(queue);
      return () -> {
        String text = "message " + count.incrementAndGet();
        producer.send(session.createTextMessage(text));
        return accepted.add(text);
      };
    };
  }

  private Worker.Job consume(Queue queue) {
    return connection -> {
      MessageConsumer consumer =
          connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
      return () -> {
        Message message = consumer.receive(200);
        if (message != null) {
          received.add(textOf(message));
          message.acknowledge();
        }
        return message != null;
      };
    };
  }

  private static Worker.Job move(Queue from, Queue to) {
    return connection -> {
      Session session = connection.createSession(Session.SESSION_TRANSACTED);
      MessageConsumer consumer = session.createConsumer(from);
      MessageProducer producer = session.createProducer(to);
      return () -> {
        Message token = consumer.receive(200);
        if (token != null) {
          producer.send(session.createTextMessage(textOf(token)));
          session.commit();
        }
        return token != null;
      };
    };
  }
}
