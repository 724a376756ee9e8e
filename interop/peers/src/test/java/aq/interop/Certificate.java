package aq.interop;

import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.Base64;
import java.util.List;

/** A self-signed certificate, as a key store for Java and as PEM files for AQ. */
record Certificate(Path keyStore, Path pem, Path key) {
  static final String STORE_PASSWORD = "throwaway";
  static final Once<Certificate> LOCALHOST = new Once<>(Certificate::create);

  private static Certificate create() throws Exception {
    Path folder = Scratch.folder("tls");
    Path file = folder.resolve("server.p12");
    Child.run(
        List.of(
            Child.jdkProgram("keytool"),
            "-genkeypair",
            "-alias",
            "server",
            "-keyalg",
            "RSA",
            "-keysize",
            "2048",
            "-dname",
            "CN=localhost",
            "-ext",
            "san=dns:localhost,ip:127.0.0.1",
            "-keystore",
            file.toString(),
            "-storepass",
            STORE_PASSWORD));
    char[] password = STORE_PASSWORD.toCharArray();
    KeyStore store = KeyStore.getInstance(file.toFile(), password);
    byte[] certificate = store.getCertificate("server").getEncoded();
    byte[] key = store.getKey("server", password).getEncoded();
    return new Certificate(
        file,
        Files.writeString(folder.resolve("cert.pem"), pem("CERTIFICATE", certificate)),
        Files.writeString(folder.resolve("key.pem"), pem("PRIVATE KEY", key)));
  }

  private static String pem(String label, byte[] der) {
    String base64 = Base64.getMimeEncoder(64, new byte[] {'\n'}).encodeToString(der);
    return "-----BEGIN %s-----\n%s\n-----END %s-----\n".formatted(label, base64, label);
  }

  /** The options with which Qpid JMS trusts this certificate. */
  String trust() {
    return "transport.trustStoreType=PKCS12&transport.trustStoreLocation=%s".formatted(keyStore)
        + "&transport.trustStorePassword="
        + STORE_PASSWORD;
  }
}
