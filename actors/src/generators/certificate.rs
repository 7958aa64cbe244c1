//! A certificate made on the spot, with which sketches are signed. Only its own root trusts it.

use std::{fs, io::Cursor, path::Path};

use anyhow::{Context, Result};
use c2pa::{Builder, SigningAlg, create_signer};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use regnal_events::{Digest, Time};
use regnal_storage::durable::{self, Access};
use serde_json::json;

/// What comes before the seed of an Ed25519 key in PKCS #8.
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const FILES: [&str; 3] = ["root.pem", "certificate.pem", "key.pem"];

/// Each part is PEM.
#[derive(Clone)]
pub struct Certificate {
    pub root: String,
    pub own: String,
    pub key: String,
}

impl Certificate {
    pub const ORGANISATION: &str = "Regnal sketches";

    /// The same for the same seed. Without `has_root` it signs itself, as a forger's would.
    pub fn make(seed: &Digest, organisation: &str, has_root: bool) -> Result<Self> {
        let key = |role: &str| {
            KeyPair::try_from([&KEY_PREFIX[..], &Digest::of_parts(&[&seed.0, role.as_bytes()]).0].concat())
        };
        let params = |name: &str, is_ca, key_usages| {
            let (mut params, mut names) = (CertificateParams::default(), DistinguishedName::new());
            names.push(DnType::OrganizationName, organisation);
            names.push(DnType::CommonName, name);
            (params.distinguished_name, params.is_ca, params.key_usages) = (names, is_ca, key_usages);
            params.use_authority_key_identifier_extension = true;
            params
        };
        let (root, root_key) = (
            params("Root", IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]),
            key("root")?,
        );
        let (mut own, own_key) =
            (params("Signer", IsCa::ExplicitNoCa, vec![KeyUsagePurpose::DigitalSignature]), key("signer")?);
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::EmailProtection];
        let own = if has_root {
            own.signed_by(&own_key, &Issuer::from_params(&root, &root_key))
        } else {
            own.self_signed(&own_key)
        }?;
        Ok(Self { root: root.self_signed(&root_key)?.pem(), own: own.pem(), key: own_key.serialize_pem() })
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let [root, own, key] = FILES.map(|name| {
            fs::read_to_string(dir.join(name)).with_context(|| {
                format!("{} has no {name}; make it with `regnal generator certificate`", dir.display())
            })
        });
        Ok(Self { root: root?, own: own?, key: key? })
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        durable::create_dir(dir)?;
        let parts = [(&self.root, Access::Everyone), (&self.own, Access::Everyone), (&self.key, Access::Owner)];
        Ok(FILES
            .iter()
            .zip(parts)
            .try_for_each(|(name, (text, access))| durable::write(&dir.join(name), text.as_bytes(), access))?)
    }

    /// Adds a manifest which says that a model made the media at that time.
    pub fn sign(&self, media: &[u8], model: &str, at: Time) -> Result<Vec<u8>> {
        let action = json!({
            "action": "c2pa.created", "when": jiff::Timestamp::from_second(at.0.try_into()?)?.to_string(), "parameters": {"model_name": model},
            "digitalSourceType": "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia",
        });
        let definition = json!({"claim_generator_info": [{"name": "regnal"}], "assertions": [{"label": "c2pa.actions", "data": {"actions": [action]}}]});
        let mut builder = Builder::from_context(super::credentials::context("")?).with_definition(definition)?;
        let (signer, mut signed) = (
            create_signer::from_keys(self.own.as_bytes(), self.key.as_bytes(), SigningAlg::Ed25519, None)?,
            Cursor::new(Vec::new()),
        );
        builder.sign(
            &*signer,
            infer::get(media).context("its format is not known")?.mime_type(),
            &mut Cursor::new(media),
            &mut signed,
        )?;
        Ok(signed.into_inner())
    }
}
