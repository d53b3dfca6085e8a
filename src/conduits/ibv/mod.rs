//! The ibv conduit: RDMA over libibverbs.
