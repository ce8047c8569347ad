# Builds the stand-in for libcuda.so.1. From the repository's root:
#   make -f cuda/host/Makefile OUT=target/emulator
#   LD_LIBRARY_PATH=$PWD/target/emulator cargo test --release --features cuda --test gpu -- --ignored
OUT ?= target/emulator
SOURCES := $(wildcard cuda/*.cu cuda/host/*.cpp)
FLAGS := -std=c++17 -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -fcf-protection=none -Wall -Wextra -Werror \
	-Wno-parentheses -Wno-maybe-uninitialized -Wno-dangling-else -Wno-unused-function

$(OUT)/libcuda.so.1: $(SOURCES:%=$(OUT)/%.o)
	$(CXX) -shared -o $@ $^

$(OUT)/%.o: % $(wildcard cuda/*.cuh cuda/host/*.h)
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -x c++ -c $< -o $@
