#!/bin/sh
# Makes seeds from real programs, in a folder for each parser below the current one. They are too
# large to commit. `cargo xtask fuzz` runs this with the end-to-end tests' variables.
set -eu
tests=$(dirname "$0")/..
workloads=$tests/workloads

# One program in each form that the parsers know. Small pages keep the files short.
compile() { name=$1; shift; "$@" -O2 -pthread -Wl,-z,max-page-size=4096 -o "elf/$name"; }
compile dwarf-4 gcc -gdwarf-4 -fuse-ld=gold "$workloads/lines.c"
compile dwarf-5 gcc -gdwarf-5 -fuse-ld=lld "$workloads/lines.c"
compile compressed gcc -g -gz -fuse-ld=mold "$workloads/lines.c"
compile debug-frame gcc -g -fno-asynchronous-unwind-tables "$workloads/lines.c"
compile no-tables gcc -s -fno-asynchronous-unwind-tables "$workloads/lines.c"
compile 32-bit gcc -g -m32 "$workloads/lines.c"
compile mangled g++ -g1 "$workloads/mangled.cpp"
compile probes g++ -g1 "$workloads/probed.cpp"
compile publisher gcc -rdynamic "$workloads/publisher.c"
cp /usr/aarch64-linux-gnu/lib/libresolv.so.2 elf/arm64
cp /usr/lib/x86_64-linux-gnu/libc_malloc_debug.so.0 elf/allocator

# Each input is also taken for a symbol's name.
nm --dynamic --just-symbols /usr/lib/x86_64-linux-gnu/libstdc++.so.6 | sed -n '1~400p' |
    while read -r name; do printf %s "$name" >"elf/$(printf %.100s "$name")"; done

# A second file at the start of a page: a debug file, a split unit, and a member of an archive.
append() { truncate --size=%4096 "elf/$1"; cat "$2" >>"elf/$1"; rm "$2"; }
objcopy --only-keep-debug elf/dwarf-4 debug
objcopy --strip-all elf/dwarf-4 elf/stripped
append stripped debug
compile split gcc -g -gsplit-dwarf "$workloads/lines.c"
append split elf/*.dwo
cp elf/dwarf-5 member
printf 'PK\3\4' >elf/archive
append archive member

tail -c +262145 /usr/lib/x86_64-linux-gnu/libc.so.6 | head -c 4096 >code/x86_64
tail -c +262145 /usr/aarch64-linux-gnu/lib/libc.so.6 | head -c 4096 >code/aarch64

printf 'package main\nfunc main() {}\n' >empty.go
CGO_ENABLED=0 go build -ldflags='-s -w' -o go/current empty.go
CGO_ENABLED=0 GOARCH=arm64 go build -ldflags='-s -w' -buildmode=pie -o go/arm64 empty.go
CGO_ENABLED=0 "$CAIRN_TEST_OLD_GO" build -ldflags='-s -w' -o go/old empty.go

if [ -n "$CAIRN_TEST_DOTNET_SDK" ]; then
    libraries=$(echo "${CAIRN_TEST_DOTNET_SDK%/*}"/shared/Microsoft.NETCore.App/*)
    cp "$libraries/System.Net.WebProxy.dll" "$libraries/System.Resources.Writer.dll" assembly
fi

cp "$tests/../deploy/cairn.example.yaml" "$tests/released/every-key.yaml" config
cut -d: -f3 /proc/self/cgroup | tail -n 1 >cgroup/own
{ head -n 40 /proc/kallsyms; tail -n 20 /proc/kallsyms; } >kallsyms/own
grep -m 1 r-xp /proc/self/maps >records/own-maps

for profile in "$tests"/released/*.pb.gz; do
    gunzip <"$profile" >"pprof/$(basename "$profile" .pb.gz)"
done

node --perf-prof --perf-basic-prof --no-logfile-per-isolate --logfile=/dev/null -e '' >/dev/null &
wait $!
head -c 8192 "jit-$!.dump" >runtimes/jitdump
head -n 60 "/tmp/perf-$!.map" >runtimes/perf-map
rm "jit-$!.dump" "/tmp/perf-$!.map" empty.go
