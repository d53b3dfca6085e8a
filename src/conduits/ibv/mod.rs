//! The ibv conduit: RDMA over libibverbs.

pub(crate) fn open(_: &super::Setup<'_>) -> crate::Result<Box<dyn super::conduit::Conduit>> {
    Err(crate::Error::new(crate::ErrorCode::ConduitUnusable, "this build has no ibv conduit"))
}
