use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{Home, give_to_server};

/// `ca.pem`, which issued `server.pem` and `server.key` for `localhost`, and `other-ca.pem`, which did not.
pub struct Certificates(Home);

fn issuer(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

impl Certificates {
    pub fn generate() -> Result<Self> {
        let (home, ca, key) = (Home::new()?, issuer("ours")?, KeyPair::generate()?);
        let server = CertificateParams::new(["localhost".to_owned()])?.signed_by(&key, &ca)?;
        for (name, pem) in [
            ("ca.pem", ca.pem()),
            ("other-ca.pem", issuer("theirs")?.pem()),
            ("server.pem", server.pem()),
            ("server.key", key.serialize_pem()),
        ] {
            fs::write(home.path(name), pem)?;
            fs::set_permissions(home.path(name), fs::Permissions::from_mode(0o600))?;
            give_to_server(home.path(name).as_ref())?;
        }
        Ok(Self(home))
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path(name)
    }
}
