package aq.interop;

import static aq.interop.Settings.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The URL of the first Java example in the docs must be safe when the server's answer is lost. */
class ExampleTest extends PeerTest {
  private static final String ADDRESS = "amqp://localhost:5672";

  private Queue queue;
  private Relay relay;
  private Connection connection;

  @BeforeEach
  void connectAsTheExampleDoes() throws Exception {
    Path page = Path.of(System.getenv("AQ_INTEROP_FOLDER"), "..", "docs", "amqp.md");
    Matcher example =
        Pattern.compile("new JmsConnectionFactory\\(\"(.*?)\"\\)").matcher(Files.readString(page));
    assertTrue(example.find() && example.group(1).contains(ADDRESS), "the example has changed");
    queue = queue();
    relay = relay();
    connection = factoryAt(example.group(1).replace(ADDRESS, relay.url())).createConnection();
    closeLater(() -> closeBroken(connection));
  }

  /** Cuts the connection once the work has stored its message, and gives how the work failed. */
  private JMSException failureOf(Threads.Work work) throws Exception {
    MessageConsumer consumer = consumer(queue);
    FutureTask<Void> task =
        new FutureTask<>(
            () -> {
              work.run();
              return null;
            });
    relay.loseAnswers();
    Threads.start(task::run);
    expect(consumer, "one lamp");
    relay.cut();
    var failure =
        assertThrows(ExecutionException.class, () -> task.get(PATIENCE, TimeUnit.MILLISECONDS));
    assertEquals(List.of(), rest(consumer, queue));
    return assertInstanceOf(JMSException.class, failure.getCause());
  }

  @Test
  void aCommitOfUnknownOutcomeIsNotReportedAsARollback() throws Exception {
    Session session = connection.createSession(Session.SESSION_TRANSACTED);
    // Closing the producer waits for the server, so only the commit is left to answer.
    send(session, queue, "one lamp");
    JMSException failure = failureOf(session::commit);
    assertFalse(failure instanceof TransactionRolledBackException, failure.toString());
  }

  @Test
  void aSendOfUnknownOutcomeFailsAndIsNotRepeated() throws Exception {
    Session session = connection.createSession();
    MessageProducer producer = session.createProducer(queue);
    failureOf(() -> producer.send(session.createTextMessage("one lamp")));
  }
}
