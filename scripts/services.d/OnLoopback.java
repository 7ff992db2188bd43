import java.lang.reflect.Field;
import java.net.InetAddress;
import java.util.Arrays;

/**
 * Runs a main class with "any address" meaning loopback. Beam's Java gRPC servers listen on every
 * interface whatever host they are given, and a job server runs code for whoever connects.
 */
public class OnLoopback {
  public static void main(String[] args) throws Exception {
    Field implementation = InetAddress.class.getDeclaredField("impl");
    implementation.setAccessible(true);
    Object addresses = implementation.get(null);
    Field anyAddress = addresses.getClass().getDeclaredField("anyLocalAddress");
    anyAddress.setAccessible(true);
    anyAddress.set(addresses, InetAddress.getLoopbackAddress());

    // The job server would upload its class path with each job, and Flink has the same jars.
    System.setProperty("java.class.path", "");

    Object rest = Arrays.copyOfRange(args, 1, args.length);
    Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
  }
}
