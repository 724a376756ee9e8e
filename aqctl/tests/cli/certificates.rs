//! The certificate of `aqctl serve`, and its renewal.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::Db;

type Pair = CertifiedKey<KeyPair>;

/// Shakes hands as a client that trusts only this certificate.
fn connect(address: &str, trusted: &Pair) -> Option<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that aqctl has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
    let mut client = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(address).unwrap();
    client.complete_io(&mut socket).ok().map(|_| StreamOwned::new(client, socket))
}

#[test]
fn both_servers_take_a_renewed_certificate_and_sit_out_a_broken_one() {
    let db = Db::sqlite();
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let replace = |name: &str, content: &str| {
        db.write("next.pem", content);
        std::fs::rename(db.path("next.pem"), db.path(name)).unwrap();
    };
    replace("cert.pem", &old.cert.pem());
    replace("key.pem", &new.signing_key.serialize_pem());
    let line =
        "serve --amqp 0 --http 0 --http-idle-timeout 1h --tls-cert cert.pem --tls-key key.pem";
    db.fails(line, 1, "cannot use cert.pem with key.pem");
    replace("key.pem", &old.signing_key.serialize_pem());
    let mut server = db.spawn(line);
    let addresses =
        [(); 2].map(|()| server.next_line().rsplit([' ', '/']).next().unwrap().to_owned());
    let serves = |pair: &Pair| addresses.each_ref().map(|address| connect(address, pair).is_some());
    assert_eq!([serves(&old), serves(&new)], [[true; 2], [false; 2]]);
    let mut open = connect(&addresses[1], &old).unwrap();

    std::fs::remove_file(db.path("cert.pem")).unwrap();
    server.until_it_says("keeping the old certificate: cannot read a PEM certificate");
    replace("cert.pem", &new.cert.pem());
    server.until_it_says("keeping the old certificate: cannot use cert.pem with key.pem");
    assert_eq!(serves(&old), [true; 2]);

    replace("key.pem", &new.signing_key.serialize_pem());
    server.until_it_says("now serving the certificate in cert.pem");
    assert_eq!([serves(&old), serves(&new)], [[false; 2], [true; 2]]);
    open.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    let mut status = [0; 12];
    open.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}
