//! The few MPI calls that the example makes, loaded at run time so that it builds without MPI. A real program would use
//! the `mpi` crate. MPI ends the job itself when a call fails.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// A pointer in Open MPI and an `int` in MPICH. Either travels in one register.
type Handle = usize;

pub struct Mpi {
    library: &'static Library,
    world: Handle,
    byte: Handle,
}

impl Mpi {
    pub fn init(name: &str) -> Result<Mpi, libloading::Error> {
        // SAFETY: the library is an MPI, whose `MPI_Init` takes two null pointers.
        unsafe {
            let library = Box::leak(Box::new(Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)?));
            library.get::<extern "C" fn(*mut c_void, *mut c_void) -> c_int>(b"MPI_Init")?(null_mut(), null_mut());
            let handle = |open_mpi: &[u8], mpich| library.get::<Handle>(open_mpi).map_or(mpich, |symbol| *symbol);
            let (world, byte) = (handle(b"ompi_mpi_comm_world", 0x4400_0000), handle(b"ompi_mpi_byte", 0x4c00_010d));
            Ok(Mpi { library, world, byte })
        }
    }

    pub fn rank(&self) -> usize {
        self.ask("MPI_Comm_rank")
    }

    pub fn size(&self) -> usize {
        self.ask("MPI_Comm_size")
    }

    pub fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<(), String> {
        type AllGather = extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;
        assert_eq!(all.len(), mine.len() * self.size());
        let (call, count) = (self.function::<AllGather>("MPI_Allgather"), mine.len() as c_int);
        match call(mine.as_ptr(), count, self.byte, all.as_mut_ptr(), count, self.byte, self.world) {
            0 => Ok(()),
            code => Err(format!("MPI error {code}")),
        }
    }

    pub fn barrier(&self) {
        self.function::<extern "C" fn(Handle) -> c_int>("MPI_Barrier")(self.world);
    }

    pub fn finalize(self) {
        self.function::<extern "C" fn() -> c_int>("MPI_Finalize")();
    }

    fn ask(&self, name: &str) -> usize {
        let mut answer = 0;
        self.function::<extern "C" fn(Handle, &mut c_int) -> c_int>(name)(self.world, &mut answer);
        answer as usize
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each caller gives the type that the standard gives the function.
        *unsafe { self.library.get(name.as_bytes()) }.expect("every MPI has this function")
    }
}
