//! Certificates as the `openssl` command makes them by the recipes in PostgreSQL's manual. The web's rules refuse
//! most of these, so the checks on them are pgweir's own, and each is tried from both sides.

use std::fs;
use std::process::Command;

use pgweir_rig::{Identity, Postgres};
use tempfile::TempDir;

use crate::oracle::{Case, Oracle, connects, refused};

const AUTHORITY: &str = "basicConstraints=critical,CA:true";

struct Workshop(TempDir);

impl Workshop {
    /// It starts with the authority `root`.
    fn new() -> Workshop {
        let workshop = Workshop(tempfile::tempdir().unwrap());
        workshop.make("root", "root", "-signkey root.key", AUTHORITY);
        workshop
    }

    fn openssl(&self, arguments: &str) {
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Without extensions, OpenSSL before 3.2 makes a version 1 certificate.
    fn make(&self, name: &str, common_name: &str, signing: &str, extensions: &str) {
        self.openssl(&format!("req -new -nodes -out {name}.csr -keyout {name}.key -subj /CN={common_name}"));
        fs::write(self.0.path().join("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { " -extfile extensions" };
        self.openssl(&format!("x509 -req -in {name}.csr -text -days 30 -out {name}.crt {signing}{extensions}"));
    }

    fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        self.make(name, common_name, &signed_by(issuer), extensions);
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Runs the cases against a server that shows this chain. `{trusting}/NAME.crt` names the root to verify with.
    async fn check(&self, chain: &[&str], cases: impl IntoIterator<Item = Case>) {
        let certificate = chain.iter().map(|name| self.read(&format!("{name}.crt"))).collect();
        let identity = Identity { certificate, key: self.read(&format!("{}.key", chain[0])) };
        let postgres = Postgres::builder().tls(&identity).client_root(&self.read("root.crt")).start().unwrap();
        let mut oracle = Oracle::new(&postgres);
        let trusting = "{tcp} host=db.test hostaddr=127.0.0.1 sslmode=verify-full channel_binding=require sslrootcert=";
        oracle.define("trusting", oracle.expand(trusting) + "{made}").define("made", self.0.path().display());
        oracle.check(cases).await;
    }
}

fn signed_by(issuer: &str) -> String {
    format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial")
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_root() {
    let workshop = Workshop::new();
    for name in ["server", "twin"] {
        workshop.openssl(&format!(
            "req -new -x509 -days 30 -nodes -text -out {name}.crt -keyout {name}.key -subj /CN=db.test"
        ));
    }
    let cases = [
        connects("{tcp} sslmode=require channel_binding=require", "tls=TLS"),
        connects("{trusting}/server.crt", "tls=TLS"),
        refused("{trusting}/server.crt host=other.test", "not valid for name"),
        refused("{trusting}/twin.crt", "UnknownIssuer"),
    ];
    workshop.check(&["server"], cases).await;
}

#[tokio::test]
async fn version_1_certificates_serve_for_both_server_and_client() {
    let workshop = Workshop::new();
    workshop.issue("server", "db.test", "root", "");
    workshop.issue("client", "postgres", "root", "");
    workshop.make("twin", "root", "-signkey twin.key", AUTHORITY);
    let cases = [
        connects("{trusting}/root.crt", "tls=TLSv1.3"),
        connects("{trusting}/root.crt ssl_max_protocol_version=TLSv1.2", "tls=TLSv1.2"),
        connects("{trusting}/root.crt sslcert={made}/client.crt sslkey={made}/client.key", "client=/CN=postgres"),
        refused("{trusting}/twin.crt", "UnknownIssuer"),
    ];
    workshop.check(&["server"], cases).await;
}

#[tokio::test]
async fn only_an_authority_that_is_entitled_to_can_stand_between_root_and_server() {
    let workshop = Workshop::new();
    let elsewhere = format!("{AUTHORITY}\nnameConstraints=critical,permitted;DNS:elsewhere.test");
    let not_for_signing = format!("{AUTHORITY}\nkeyUsage=digitalSignature");
    for server_extensions in ["", "basicConstraints=CA:false"] {
        for middle in [AUTHORITY, "", "basicConstraints=CA:false", &elsewhere, &not_for_signing] {
            workshop.issue("middle", "middle", "root", middle);
            workshop.issue("server", "db.test", "middle", server_extensions);
            let case = match middle {
                AUTHORITY => connects("{trusting}/root.crt", "tls=TLS"),
                _ => refused("{trusting}/root.crt", "certificate"),
            };
            workshop.check(&["server", "middle"], [case]).await;
        }
    }
}

#[tokio::test]
async fn a_chain_longer_than_its_root_permits_is_refused() {
    let workshop = Workshop::new();
    workshop.make("short", "short", "-signkey short.key", &format!("{AUTHORITY},pathlen:0"));
    workshop.issue("middle", "middle", "short", AUTHORITY);
    workshop.issue("server", "db.test", "middle", "");
    workshop.check(&["server", "middle"], [refused("{trusting}/short.crt", "certificate")]).await;
}

#[tokio::test]
async fn an_expired_certificate_is_refused_only_where_it_is_verified() {
    let workshop = Workshop::new();
    workshop.make("server", "db.test", &(signed_by("root") + " -days 0"), "");
    // It is valid for the one second in which it was made.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    let cases = [refused("{trusting}/root.crt", "expired"), connects("{tcp} sslmode=require", "tls=TLS")];
    workshop.check(&["server"], cases).await;
}

#[tokio::test]
async fn channel_binding_uses_the_hash_that_signed_the_certificate() {
    let workshop = Workshop::new();
    for signature in ["-sha384", "-sha512", "-sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"] {
        workshop.make("server", "db.test", &format!("{} {signature}", signed_by("root")), "");
        workshop.check(&["server"], [connects("{trusting}/root.crt", "tls=TLS")]).await;
    }
}
