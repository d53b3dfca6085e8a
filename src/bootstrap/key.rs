//! The job's secret, and proofs of knowing it that do not give it away.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::base::error::{Error, Result};

pub(crate) type Nonce = [u8; 16];
pub(crate) type Proof = [u8; 32];

#[derive(Clone)]
pub(crate) struct Key(Hmac<Sha256>);

impl Key {
    pub fn new(secret: &[u8]) -> Key {
        Key(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    /// `purpose` keeps a proof for one use from passing for another.
    pub fn prove(&self, purpose: &str, challenge: &[u8]) -> Proof {
        self.mac(purpose, challenge).finalize().into_bytes().into()
    }

    pub fn verify(&self, purpose: &str, challenge: &[u8], proof: &[u8]) -> bool {
        self.mac(purpose, challenge).verify_slice(proof).is_ok()
    }

    /// The name of an abstract socket, which only those who have the key can work out.
    pub fn name(&self, purpose: &str, subject: &[u8]) -> String {
        format!("farside-{purpose}-{:032x}", bytemuck::pod_read_unaligned::<u128>(&self.prove(purpose, subject)[..16]))
    }

    fn mac(&self, purpose: &str, challenge: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(purpose).chain_update([0]).chain_update(challenge)
    }
}

pub(crate) fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty()))
        .map_err(|cause| Error::system("get random bytes", cause))?;
    Ok(nonce)
}

/// 128 random bits, in hexadecimal.
pub fn random_text() -> Result<String> {
    Ok(format!("{:032x}", u128::from_ne_bytes(nonce()?)))
}

/// A name that nobody can guess, for an abstract socket or a job key.
pub(crate) fn random_name() -> Result<String> {
    Ok(format!("farside-{}", random_text()?))
}
