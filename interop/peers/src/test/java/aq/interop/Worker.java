package aq.interop;

import static aq.interop.Settings.PATIENCE;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Repeats a step on a connection of its own, and connects again after any failure. */
final class Worker implements AutoCloseable {
  /** Opens what the step needs. */
  interface Job {
    Step open(Connection connection) throws JMSException;
  }

  interface Step {
    /** Tells whether there was anything to do. */
    boolean run() throws JMSException;
  }

  private final String name;
  private final Semaphore steps = new Semaphore(0);
  private final Future<Void> task;
  private volatile boolean stopping;
  private volatile JMSException lastFailure;

  Worker(String name, ConnectionFactory factory, Job job) {
    this.name = name;
    task = Threads.start(() -> work(factory, job));
  }

  /** Waits for so many steps from now. */
  void awaitSteps(int count) throws Exception {
    steps.drainPermits();
    if (!steps.tryAcquire(count, PATIENCE, TimeUnit.MILLISECONDS)) {
      close();
      throw new AssertionError("the " + name + " is stuck", lastFailure);
    }
  }

  @Override
  public void close() throws ExecutionException, TimeoutException {
    stopping = true;
    try {
      task.get(PATIENCE, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      throw new ExecutionException(e);
    }
  }

  private void work(ConnectionFactory factory, Job job) throws InterruptedException {
    while (!stopping) {
      try (Connection connection = factory.createConnection()) {
        connection.start();
        Step step = job.open(connection);
        while (!stopping) {
          if (step.run()) {
            steps.release();
          }
        }
      } catch (JMSException e) {
        lastFailure = e;
        Thread.sleep(100);
      }
    }
  }
}
