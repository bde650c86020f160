//! A real Tomcat, with copies of the application in `tests/webapp`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use super::{Cluster, PASSWORD, manager};
use crate::support::{Process, eventually, free_port, server, until};

static APPLICATION: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/webapp");
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("webapp");
    let mut javac = Command::new("javac");
    // ZooKeeper's jar names others, and annotations, that Debian does not install.
    javac.args(["-J-XX:TieredStopAtLevel=1", "-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-cp"]);
    javac.arg("/usr/share/tomcat10/lib/servlet-api.jar:/usr/share/java/zookeeper.jar");
    javac.arg("-d").arg(built.join("WEB-INF/classes")).args(["Member.java", "Trouble.java"]);
    assert!(javac.current_dir(&source).status().unwrap().success());
    fs::copy(source.join("web.xml"), built.join("WEB-INF/web.xml")).unwrap();
    built
});

pub struct Tomcat {
    pub url: String,
    pub process: Process,
    directory: PathBuf,
}

impl Tomcat {
    pub async fn start(cluster: &Cluster, applications: &[&str]) -> Self {
        Self::start_through(&cluster.connect, cluster, applications).await
    }

    /// Returns when the applications have registered, which they do through the connect string `zookeeper`.
    pub async fn start_through(zookeeper: &str, cluster: &Cluster, applications: &[&str]) -> Self {
        let port = free_port();
        let (url, name) = (format!("http://127.0.0.1:{port}"), format!("tomcat-{port}"));
        let context = format!(
            "<Context docBase='{}'><Parameter name='catalina' value='{url}/'/>\
             <Parameter name='zookeeper' value='{zookeeper}'/></Context>",
            APPLICATION.display()
        );
        for application in applications {
            if application.contains("##") {
                // As a versioned application is really deployed: in `webapps`, under a name that holds the version.
                let context = context.replace(&format!("docBase='{}'", APPLICATION.display()), "");
                let deployed = cluster.scratch.join(&format!("{name}/webapps/{application}"));
                cluster.scratch.write(&format!("{name}/webapps/{application}/META-INF/context.xml"), context);
                assert!(
                    Command::new("cp")
                        .arg("-r")
                        .arg(APPLICATION.join("WEB-INF"))
                        .arg(deployed)
                        .status()
                        .unwrap()
                        .success()
                );
                continue;
            }
            cluster.scratch.write(&format!("{name}/conf/Catalina/localhost/{application}.xml"), &context);
        }
        let directory = cluster.scratch.join(&name);
        let process = Process::spawn(server("tomcat").arg(&directory).arg(port.to_string()), &directory.join("output"));
        until("Tomcat has started", async || process.output().contains("Server startup in")).await;
        Self { url, process, directory }
    }

    /// The settings that list its manager.
    pub fn listed(&self) -> String {
        manager(&self.url, PASSWORD)
    }

    /// Stops an application behind the cluster's back.
    pub async fn stop(&self, application: &str) {
        let reply = super::ask(&format!("{}/manager/text/stop?path=/{application}&by=test", self.url), PASSWORD).await;
        assert!(reply.1.starts_with("OK -"), "{reply:?}");
    }

    /// Makes an application's next starts `held` or `broken`, or no longer so.
    pub fn set(&self, application: &str, trouble: &str, on: bool) {
        let file = self.directory.join(format!("{application}.{trouble}"));
        if on { fs::write(file, "") } else { fs::remove_file(file) }.unwrap();
    }

    /// The calls that nodes have had answered, each like `start /shop 200`.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.directory.join("logs/requests")).unwrap_or_default();
        let calls = log.lines().filter(|line| !line.contains("by=test"));
        calls.map(|line| line.replace("/manager/text/", "").replace("?path=%2F", " /").replace("- ", " ")).collect()
    }

    /// Asserts that the calls are just these. Tomcat logs one only after answering it.
    pub async fn was_called(&self, expected: &[&str]) {
        assert_eq!(
            eventually("the calls are logged", async || self.calls(), |calls| calls.len() >= expected.len()).await,
            expected
        );
    }
}
