package aq.interop;

import java.util.Locale;

/** What the tests run against. Artemis is the check on the tests themselves. */
enum Target {
  ARTEMIS,
  SQLITE,
  POSTGRES;

  static final String ADMIN = "admin";
  static final String PASSWORD = "correct horse";

  private static final Once<Postgres> CLUSTER = new Once<>(() -> new Postgres(Postgres.UNSYNCED));

  /** Lets anybody in. Tests share it, each with queues of its own. */
  final Once<Server> open = new Once<>(() -> started(newServer()));

  /** Has TLS, and wants a login. */
  final Once<Server> secured = new Once<>(() -> started(newSecuredServer()));

  /** An open server with data of its own, not yet started. Artemis has no use for the options. */
  Server newServer(String... aqOptions) throws Exception {
    return this == ARTEMIS
        ? new ArtemisServer(Child.QUICK_JVM)
        : AqServer.open(newDatabase(), aqOptions);
  }

  /** The URL of an empty database for AQ. */
  String newDatabase() throws Exception {
    return this == POSTGRES ? CLUSTER.get().createDatabase() : AqServer.newSqliteUrl();
  }

  private Server newSecuredServer() throws Exception {
    Certificate tls = Certificate.LOCALHOST.get();
    if (this == ARTEMIS) {
      return new ArtemisServer(
          Child.QUICK_JVM,
          "--user",
          ADMIN,
          "--password",
          PASSWORD,
          "--keystore",
          tls.keyStore().toString(),
          "--keystore-password",
          Certificate.STORE_PASSWORD);
    }
    AqServer server =
        new AqServer(
            newDatabase(), "--tls-cert", tls.pem().toString(), "--tls-key", tls.key().toString());
    server.addUser(ADMIN, PASSWORD, "--admin");
    return server;
  }

  private static Server started(Server server) throws Exception {
    server.start();
    return server;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
