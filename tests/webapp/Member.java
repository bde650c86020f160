import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import jakarta.servlet.*;
import java.net.*;
import org.apache.zookeeper.*;

/** Makes a web application a member of a hotseat cluster. List it after the other listeners. */
public final class Member implements ServletContextListener {
    private ServletContext context;
    private volatile ZooKeeper zk;
    private volatile boolean stopped;

    @Override public void contextInitialized(ServletContextEvent event) {
        context = event.getServletContext();
        try { register(); } catch (Exception e) { throw new IllegalStateException("cannot join the cluster", e); }
    }

    @Override public void contextDestroyed(ServletContextEvent event) {
        stopped = true;
        try { if (zk != null) zk.close(); } catch (InterruptedException e) { Thread.currentThread().interrupt(); }
    }

    private void register() throws Exception {
        String catalina = context.getInitParameter("catalina").replaceAll("/+$", ""), webApp = context.getContextPath();
        String ip = URI.create(catalina).getHost(), key = URLEncoder.encode(catalina + webApp, UTF_8);
        String template = "{\"ip\":\"%s\",\"catalina\":\"%s\",\"webApp\":\"%s\"}";
        byte[] json = String.format(template, ip, catalina, webApp).getBytes(UTF_8);

        if (zk != null) zk.close();
        zk = new ZooKeeper(context.getInitParameter("zookeeper"), 10_000, this::onEvent);
        for (String path : new String[] {"/ha", "/hotseat", "/hotseat/members"}) ensure(path, new byte[0]);
        String name = ip + "@" + key + "@";
        String own = zk.create("/ha/" + name, json, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL_SEQUENTIAL).substring(4);

        // An earlier znode that outlasts a session's timeout is not that of a dead session.
        long deadline = System.nanoTime() + zk.getSessionTimeout() * 2_000_000L;
        while (zk.getChildren("/ha", false).stream().anyMatch(n -> n.startsWith(name) && n.compareTo(own) < 0)) {
            if (System.nanoTime() - deadline > 0) throw new IllegalStateException("duplicate of " + catalina + webApp);
            Thread.sleep(200);
        }
        ensure("/hotseat/members/" + key, json);
        try { zk.delete("/board/" + key, -1); } catch (KeeperException.NoNodeException notBeingRecovered) { }
        if (stopped) zk.close();
    }

    private void ensure(String path, byte[] data) throws Exception {
        try { zk.create(path, data, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT); }
        catch (KeeperException.NodeExistsException known) { }
    }

    private void onEvent(WatchedEvent event) {
        while (event.getState() == Watcher.Event.KeeperState.Expired && !stopped) {
            try { register(); return; } catch (Exception e) { context.log("cannot join the cluster again", e); }
            try { Thread.sleep(1_000); } catch (InterruptedException e) { return; }
        }
    }
}
