//! Key material that is not plain PEM.

use std::os::unix::process::CommandExt;
use std::process::Command;

use pinlane::ErrorKind;

use super::cluster::Secured;

/// Runs `script` in `folder`, and answers every prompt with the stores' password.
fn shell(folder: &str, script: &str) {
    let mut sh = Command::new("sh");
    // Each command gets a pipe of its own, because it may read ahead and leave half a line.
    let script = script.replace(" && ", " && yes changeit | ");
    sh.args(["-ec", &format!("yes changeit | {{ {script}\n}}")]).current_dir(folder);
    // SAFETY: `setsid` is a bare system call. Without a terminal, openssl and keytool prompt on standard input.
    unsafe {
        sh.pre_exec(|| {
            libc::setsid();
            Ok(())
        });
    }
    let output = sh.output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
}

pub fn the_command_in_a_refusal_makes_a_store_usable(cluster: &Secured) {
    let files = &cluster.files;
    let folder = files.path("it's $(here)");
    std::fs::create_dir(&folder).unwrap();
    shell(
        &folder,
        "openssl pkcs12 -export -in ../client.crt -inkey ../client.key -passout pass:changeit -out keys.p12
         openssl pkcs12 -export -nokeys -in ../ca.pem -passout pass:changeit -out trust.p12
         openssl pkey -in ../client.key -aes256 -passout pass:changeit -out locked.key
         openssl pkey -in ../client.key -outform DER -out key.der
         openssl x509 -in ../ca.pem -outform DER -out ca.der
         keytool -importcert -noprompt -file ../ca.pem -storetype JKS -storepass changeit -keystore trust.jks
         keytool -importkeystore -srckeystore keys.p12 -srcstorepass changeit -deststoretype JKS \
                 -deststorepass changeit -destkeystore keys.jks",
    );
    for (key, name) in [
        ("ssl.truststore.location", "trust.jks"),
        ("ssl.truststore.location", "trust.p12"),
        ("ssl.ca.location", "ca.der"),
        ("ssl.keystore.location", "keys.jks"),
        ("ssl.keystore.location", "keys.p12"),
        ("ssl.key.location", "locked.key"),
        ("ssl.key.location", "key.der"),
    ] {
        let mut client = cluster.client("MUTUAL", "SSL");
        if key != "ssl.keystore.location" {
            client = client.identity(files.path("client.crt"), files.path("client.key"));
        }
        let error = client.clone().set(key, format!("{folder}/{name}")).consume().unwrap_err();
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::Config && message.contains(key), "{error:?}");
        shell("/", message.lines().last().unwrap());
        client.set(key, format!("{folder}/{name}.pem")).assert_reads_all();
    }
}
