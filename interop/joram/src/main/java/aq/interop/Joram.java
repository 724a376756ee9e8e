package aq.interop;

import java.io.File;
import java.util.List;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.Result;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;
import org.objectweb.jtests.jms.admin.Admin;

/** Runs every test in the JORAM jar, and prints `failed TEST REASON` for some and then `ran N`. */
public final class Joram {
  private Joram() {}

  public static void main(String[] arguments) throws Exception {
    JUnitCore junit = new JUnitCore();
    // A class can take longer on a busy machine than the caller waits for a line.
    junit.addListener(
        new RunListener() {
          @Override
          public void testFinished(Description test) {
            System.out.println("finished " + test);
          }
        });
    int count = 0;
    for (String name : testClasses()) {
      Class<?> suite = Class.forName(name);
      Result result = junit.run(suite);
      count += result.getRunCount();
      for (Failure failure : result.getFailures()) {
        String test = suite.getSimpleName() + "." + failure.getDescription().getMethodName();
        System.out.println("failed " + test + " " + failure.getException());
      }
    }
    System.out.println("ran " + count);
    System.exit(0);
  }

  private static List<String> testClasses() throws Exception {
    File file = new File(Admin.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    try (JarFile jar = new JarFile(file)) {
      return jar.stream()
          .map(JarEntry::getName)
          .filter(name -> name.contains("/conform/") && name.endsWith("Test.class"))
          .map(name -> name.replace(".class", "").replace('/', '.'))
          .toList();
    }
  }
}
