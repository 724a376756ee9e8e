package aq.interop;

import java.util.Hashtable;
import javax.jms.JMSConsumer;
import javax.jms.JMSContext;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.jndi.JmsInitialContextFactory;
import org.objectweb.jtests.jms.admin.Admin;

/**
 * Leads the suite to the server at JORAM_URL. Its queues and its topic exist already, under the
 * suite's names; a queue is emptied where the suite would delete it.
 */
public final class JoramAdmin implements Admin {
  private static final String URL = System.getenv("JORAM_URL");
  private static final JMSContext CLEANER =
      new JmsConnectionFactory(URL + "&jms.localMessageExpiry=false").createContext();

  private final Hashtable<String, String> names = new Hashtable<>();

  public JoramAdmin() {
    names.put(Context.INITIAL_CONTEXT_FACTORY, JmsInitialContextFactory.class.getName());
  }

  @Override
  public String getName() {
    return URL;
  }

  @Override
  public Context createContext() throws NamingException {
    return new InitialContext(names);
  }

  @Override
  public void createConnectionFactory(String name) {
    names.put("connectionfactory." + name, URL);
  }

  @Override
  public void createQueueConnectionFactory(String name) {
    createConnectionFactory(name);
  }

  @Override
  public void createTopicConnectionFactory(String name) {
    createConnectionFactory(name);
  }

  @Override
  public void createQueue(String name) {
    names.put("queue." + name, name);
  }

  @Override
  public void createTopic(String name) {
    names.put("topic." + name, name);
  }

  @Override
  public void deleteQueue(String name) {
    try (JMSConsumer consumer = CLEANER.createConsumer(CLEANER.createQueue(name))) {
      while (consumer.receiveNoWait() != null) {}
    }
  }

  // The rest have nothing to do: each test has a new admin, and the server outlives them all.

  @Override
  public void deleteTopic(String name) {}

  @Override
  public void deleteConnectionFactory(String name) {}

  @Override
  public void deleteQueueConnectionFactory(String name) {}

  @Override
  public void deleteTopicConnectionFactory(String name) {}

  @Override
  public void startServer() {}

  @Override
  public void stopServer() {}

  @Override
  public void start() {}

  @Override
  public void stop() {}
}
