# Builds and installs the `farside` command and the C interfaces. docs/gasnet.md and docs/openshmem.md describe what is
# installed.
#
#   make install PREFIX=DIR [DESTDIR=STAGE] [PROFILE=debug] [SEGMENT=everything] [CC=gcc-14] [CXX=g++-14]
#
# CC compiles the libraries in capi/c. It and CXX are recorded as the compilers that clients should use.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

built = $(CARGO_TARGET_DIR)/$(PROFILE:dev=debug)
export PREFIX DESTDIR SEGMENT CC CXX CARGO_TARGET_DIR

.PHONY: all install install-built

all:
	$(CARGO) build --workspace --profile $(PROFILE:debug=dev) $(CARGOFLAGS)
	$(MAKE) '$(built)/libfarside_shmem.so'

$(built)/libfarside_shmem.so: capi/c/build $(wildcard capi/c/*.[ch] capi/include/farside/*shmem/*.h)
	capi/c/build '$(built)' $(if $(filter release,$(PROFILE)),-O2,-O0)

install: all
	capi/install/install '$(built)'

# For `make && sudo make install-built`, where root has no cargo.
install-built: $(built)/libfarside_shmem.so
	capi/install/install '$(built)'
