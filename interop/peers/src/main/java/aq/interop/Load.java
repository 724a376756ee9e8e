package aq.interop;

import static aq.interop.Settings.PATIENCE;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;

/**
 * Persistent sends that each wait for their outcome, and consumers that take them, on one queue.
 */
final class Load implements AutoCloseable {
  static final int CLIENTS = 16;
  static final int BODY_BYTES = 1024;

  private final List<Connection> connections = new ArrayList<>();
  private final Set<Long> outstanding = ConcurrentHashMap.newKeySet();
  private final AtomicLong ids = new AtomicLong();
  private final AtomicLong strays = new AtomicLong();
  private final Semaphore arrivals = new Semaphore(0);
  private final JmsConnectionFactory factory;
  private final Queue queue;
  private volatile Exception failure;

  Load(String url, String queueName) {
    factory = new JmsConnectionFactory(url);
    factory.setSendTimeout(PATIENCE);
    queue = new JmsQueue(queueName);
  }

  /** Sends for so long, and gives messages a second from the first send to the last receive. */
  double run(int seconds) throws Exception {
    List<Session> senders = new ArrayList<>();
    for (int i = 0; i < CLIENTS; i++) {
      session().createConsumer(queue).setMessageListener(this::count);
      senders.add(session());
    }
    long start = System.nanoTime();
    long end = start + TimeUnit.SECONDS.toNanos(seconds);
    for (var producer :
        senders.stream().map(each -> Threads.start(() -> send(each, end))).toList()) {
      producer.get();
    }
    for (long left = ids.get(); left > 0; left--) {
      if (!arrivals.tryAcquire(PATIENCE, TimeUnit.MILLISECONDS)) {
        throw new IllegalStateException(left + " messages never came", failure);
      }
    }
    // Closing is timed too, so that a server cannot leave the acknowledgements for later.
    close();
    double elapsed = (System.nanoTime() - start) / 1e9;
    if (strays.get() > 0 || failure != null) {
      throw new IllegalStateException(strays + " messages came twice", failure);
    }
    return ids.get() / elapsed;
  }

  @Override
  public void close() {
    connections.stream().map(each -> Threads.start(each::close)).toList().forEach(this::join);
    connections.clear();
  }

  private void join(Future<Void> task) {
    try {
      task.get();
    } catch (ExecutionException | InterruptedException e) {
      failure = e;
    }
  }

  private Session session() throws JMSException {
    Connection connection = factory.createConnection();
    connections.add(connection);
    connection.setExceptionListener(e -> failure = e);
    connection.start();
    return connection.createSession();
  }

  private void send(Session session, long end) throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    byte[] body = new byte[BODY_BYTES];
    new Random(1).nextBytes(body);
    while (System.nanoTime() < end) {
      long id = ids.incrementAndGet();
      BytesMessage message = session.createBytesMessage();
      message.writeBytes(body);
      message.setLongProperty("id", id);
      outstanding.add(id);
      producer.send(message);
    }
  }

  private void count(Message message) {
    try {
      if (outstanding.remove(message.getLongProperty("id"))) {
        arrivals.release();
      } else {
        strays.incrementAndGet();
      }
    } catch (JMSException e) {
      failure = e;
    }
  }
}
