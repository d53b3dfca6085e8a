# Builds and installs the `farside` command and the C interface. docs/gasnet.md describes what is installed.
#
#   make install PREFIX=DIR [DESTDIR=STAGE] [PROFILE=debug] [SEGMENT=everything] [CC=gcc-14] [CXX=g++-14]
#
# CC and CXX are only recorded, as the compilers that clients should use.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

built = $(CARGO_TARGET_DIR)/$(PROFILE:dev=debug)
export PREFIX DESTDIR SEGMENT CC CXX CARGO_TARGET_DIR

.PHONY: all install install-built

all:
	$(CARGO) build --workspace --profile $(PROFILE:debug=dev)

install: all
	capi/install/install '$(built)'

# For `make && sudo make install-built`, where root has no cargo.
install-built:
	capi/install/install '$(built)'
