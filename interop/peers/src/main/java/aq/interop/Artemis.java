package aq.interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import org.apache.activemq.artemis.api.core.QueueConfiguration;
import org.apache.activemq.artemis.api.core.RoutingType;
import org.apache.activemq.artemis.api.core.SimpleString;
import org.apache.activemq.artemis.core.config.Configuration;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.security.CheckType;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.ActiveMQServer;
import org.apache.activemq.artemis.core.server.ActiveMQServers;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.impl.AddressInfo;
import org.apache.activemq.artemis.core.settings.impl.AddressFullMessagePolicy;
import org.apache.activemq.artemis.core.settings.impl.AddressSettings;
import org.apache.activemq.artemis.spi.core.security.ActiveMQSecurityManager;

/** Runs Artemis on loopback, with a journal that is synced. The README lists the options. */
public final class Artemis {
  private Artemis() {}

  public static void main(String[] arguments) {
    try {
      run(
          new Options(
              arguments,
              "data",
              "port",
              "tls-port",
              "keystore",
              "keystore-password",
              "user",
              "password",
              "create"));
    } catch (Exception e) {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private static void run(Options options) throws Exception {
    boolean onRequest = options.get("create", "on-use").equals("on-request");
    Configuration config = storage(Path.of(options.get("data")));
    config.addAddressSetting("#", addressSettings(!onRequest));
    config.setSecurityEnabled(options.has("user"));
    config.addAcceptorConfiguration("amqp", acceptor(options.get("port", "0")));
    if (options.has("keystore")) {
      config.addAcceptorConfiguration(
          "amqps",
          acceptor(options.get("tls-port", "0"))
              + ";sslEnabled=true;keyStoreType=PKCS12;keyStorePath="
              + options.get("keystore")
              + ";keyStorePassword="
              + options.get("keystore-password"));
    }

    ActiveMQServer server =
        ActiveMQServers.newActiveMQServer(config, null, new OneUser(options), true);
    server.start();
    for (String name : options.has("keystore") ? List.of("amqp", "amqps") : List.of("amqp")) {
      int port = server.getRemotingService().getAcceptor(name).getActualPort();
      if (port <= 0) {
        throw new IOException("Artemis could not listen for " + name);
      }
      System.out.println(name + " listening on 127.0.0.1:" + port);
    }
    if (onRequest) {
      createOnRequest(server);
      Runtime.getRuntime().halt(0);
    }
    Thread.currentThread().join();
  }

  private static String acceptor(String port) {
    // The buffers and credits are those that `artemis create` writes.
    return "tcp://127.0.0.1:"
        + port
        + "?protocols=AMQP;handshake-timeout=0;tcpSendBufferSize=1048576;tcpReceiveBufferSize=1048576"
        + ";amqpCredits=1000;amqpLowCredits=300;amqpDuplicateDetection=true";
  }

  private static Configuration storage(Path data) throws IOException {
    Files.createDirectories(data);
    Configuration config = new ConfigurationImpl();
    config.setBrokerInstance(data.toFile());
    return config
        .setPersistenceEnabled(true)
        .setJournalType(JournalType.NIO)
        .setJournalDatasync(true)
        .setJournalSyncTransactional(true)
        .setJournalSyncNonTransactional(true)
        .setJournalBufferTimeout_NIO(syncNanos(data))
        .setJournalPoolFiles(10)
        .setMaxDiskUsage(-1)
        .setJMXManagementEnabled(false);
  }

  /**
   * The median time of a sync. `artemis create` also fits the journal's batching to the disk; the
   * default of 3.3 ms would hold Artemis back on a fast one.
   */
  private static int syncNanos(Path folder) throws IOException {
    Path file = Files.write(folder.resolve("sync-probe"), new byte[4096]);
    long[] times = new long[31];
    try (FileChannel channel =
        FileChannel.open(file, StandardOpenOption.WRITE, StandardOpenOption.DELETE_ON_CLOSE)) {
      for (int i = 0; i < times.length; i++) {
        long start = System.nanoTime();
        channel.write(ByteBuffer.allocate(4096), 0);
        channel.force(false);
        times[i] = System.nanoTime() - start;
      }
    }
    Arrays.sort(times);
    return (int) Math.min(times[times.length / 2], 3_333_333);
  }

  private static AddressSettings addressSettings(boolean createOnUse) {
    return new AddressSettings()
        .setAutoCreateAddresses(createOnUse)
        .setAutoCreateQueues(createOnUse)
        .setAutoDeleteAddresses(false)
        .setAutoDeleteQueues(false)
        .setDefaultAddressRoutingType(RoutingType.ANYCAST)
        .setDefaultQueueRoutingType(RoutingType.ANYCAST);
  }

  /** Answers the lines `queue NAME`, `small NAME` and `topic NAME` until standard input ends. */
  private static void createOnRequest(ActiveMQServer server) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split(" ", 2);
      SimpleString name = SimpleString.of(words[1]);
      if (words[0].equals("small")) {
        AddressSettings small =
            addressSettings(false)
                .setMaxSizeMessages(5)
                .setAddressFullMessagePolicy(AddressFullMessagePolicy.FAIL);
        server.getAddressSettingsRepository().addMatch(words[1], small);
      }
      if (words[0].equals("topic")) {
        server.addAddressInfo(new AddressInfo(name, RoutingType.MULTICAST));
      } else {
        server.addAddressInfo(new AddressInfo(name, RoutingType.ANYCAST));
        server.createQueue(QueueConfiguration.of(name).setRoutingType(RoutingType.ANYCAST), true);
      }
      System.out.println("created " + name);
    }
  }

  /** Lets one user do everything. */
  private record OneUser(Options options) implements ActiveMQSecurityManager {
    @Override
    public boolean validateUser(String user, String password) {
      return options.get("user").equals(user) && options.get("password").equals(password);
    }

    @Override
    public boolean validateUserAndRole(
        String user, String password, Set<Role> roles, CheckType check) {
      return validateUser(user, password);
    }
  }
}
