//! Certificates as the `openssl` command makes them by the recipes in PostgreSQL's manual. rustls refuses
//! most of these, so pgweir checks them itself. Each check has a case that passes and one that fails.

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
    // The same root, but for the number of intermediates that it allows.
    for most in [0, 1] {
        fs::write(workshop.0.path().join("extensions"), format!("{AUTHORITY},pathlen:{most}")).unwrap();
        workshop.openssl(&format!("x509 -req -in root.csr -signkey root.key -extfile extensions -out {most}.crt"));
    }
    workshop.issue("middle", "middle", "root", AUTHORITY);
    for extensions in ["", "subjectAltName=DNS:db.test"] {
        workshop.issue("server", "db.test", "middle", extensions);
        let cases = [refused("{trusting}/0.crt", "UnknownIssuer"), connects("{trusting}/1.crt", "tls=TLS")];
        // Many servers send their root too, which does not make the chain longer.
        workshop.check(&["server", "middle", "root"], cases).await;
    }
}

#[tokio::test]
async fn what_we_cannot_use_is_an_error_and_never_plain_text() {
    let workshop = Workshop::new();
    workshop.issue("server", "db.test", "root", "subjectAltName=DNS:db.test");
    workshop.issue("client", "postgres", "root", "");
    workshop.openssl("pkey -in client.key -aes128 -passout pass:word -out locked.key");
    workshop.openssl("pkey -in client.key -outform DER -out der.key");
    let p521 = "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -keyout p521.key";
    workshop.openssl(&format!("req -x509 {p521} -out p521.crt -subj /CN=db.test -CA root.crt -CAkey root.key"));
    for (name, trust) in
        [("bare", "-trustout"), ("servers", "-addtrust serverAuth -setalias x"), ("mail", "-addtrust emailProtection")]
    {
        workshop.openssl(&format!("x509 -in root.crt {trust} -out {name}.crt"));
    }
    workshop.openssl("x509 -in root.crt -addreject serverAuth -out rejected.crt");
    let folder = workshop.0.path();
    fs::create_dir(folder.join(".postgresql")).unwrap();
    fs::copy(folder.join("root.crt"), folder.join(".postgresql/root.crt")).unwrap();
    fs::write(folder.join("index"), "").unwrap();
    fs::write(folder.join("ca.cnf"), "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256").unwrap();
    workshop.openssl("ca -config ca.cnf -gencrl -crldays 1 -cert root.crt -keyfile root.key -out .postgresql/root.crl");

    let cases = [
        connects("{tcp} sslrootcert={made}/bare.crt", "tls=TLS"),
        connects("{trusting}/servers.crt", "tls=TLS"),
        refused("{trusting}/mail.crt", "no usable certificate"),
        refused("{trusting}/rejected.crt", "no usable certificate"),
        connects("{tcp} sslcert={made}/client.crt sslkey={made}/der.key", "client=/CN=postgres"),
        refused("{tcp}", "root.crl").with("HOME", "{made}").but_psql_connects("tls=TLS"),
        refused("{tcp} sslcert={made}/p521.crt sslkey={made}/p521.key", "P-521").but_psql_connects("tls=TLS"),
        refused("{tcp} sslcert={made}/client.crt sslkey={made}/root.key", "does not belong")
            .but_psql_connects("tls=no"),
    ];
    workshop.check(&["server"], cases).await;
    let cases = [
        refused("{tcp}", "P-521").but_psql_connects("tls=TLS"),
        refused("{tcp} ssl_max_protocol_version=TLSv1.2", "P-521").but_psql_connects("tls=TLS"),
    ];
    workshop.check(&["p521"], cases).await;

    // psql would ask the terminal for the passphrase.
    let identity = Identity { certificate: workshop.read("server.crt"), key: workshop.read("server.key") };
    let postgres = Postgres::builder().tls(&identity).start().unwrap();
    let url = format!("{}?sslcert={1}/client.crt&sslkey={1}/locked.key", postgres.url(), folder.display());
    let error = crate::builder(&url).connect().await.map(drop).unwrap_err();
    assert!(error.to_string().contains("it is encrypted"), "{error}");
}

#[tokio::test]
async fn an_ordinary_certificate_may_have_a_long_serial_number_and_a_constrained_issuer() {
    let workshop = Workshop::new();
    workshop.issue("middle", "middle", "root", &format!("{AUTHORITY}\nnameConstraints=critical,permitted;DNS:db.test"));
    let signing = format!("-CA middle.crt -CAkey middle.key -set_serial 0x{}", "7f".repeat(24));
    workshop.make("server", "db.test", &signing, "subjectAltName=DNS:db.test");
    workshop.check(&["server", "middle"], [connects("{trusting}/root.crt", "tls=TLS")]).await;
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
