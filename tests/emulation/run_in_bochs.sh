#!/usr/bin/env bash
# Runs an x86-64 Linux binary on an emulated Ice Lake CPU, so that the AVX-512
# kernels can be tested on any host. Prints the binary's output (stdout and
# stderr merged) and exits with its status: 124 on timeout, 125 if it never ran
# to its end for another reason.
#
# WORK_DIR                caches the guest kernel; concurrent runs may share it
# TIERLINE_TEST_DATA      folder whose conformance/ is copied into the guest
# TIERLINE_BOCHS_TIMEOUT  limit in seconds, boot included (default 900)
# TIERLINE_BOCHS_CPU      a model from `bochs --help cpu`
#
# Debian packages: bochs bochs-term bochsbios vgabios busybox-static cpio
#                  isolinux syslinux-common xorriso
set -Eeuo pipefail
trap 'exit 125' ERR

die() {
  echo "${0##*/}: $1" >&2
  exit "${2:-125}"
}

# The package is only unpacked: installing it would touch the host's boot setup.
fetch_kernel() (
  cd "$run"
  # Debian's name for the kernel of a virtual machine, then Ubuntu's.
  package=$(apt-cache depends linux-image-cloud-amd64 linux-image-virtual |
    awk '/Depends: linux-image/ && !found++ { print $2 }')
  apt-get -qq download "$package" 2>apt.log || die "cannot download the guest kernel: $(<apt.log)"
  dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards './boot/vmlinuz-*' >vmlinuz
  mv vmlinuz "$work/vmlinuz"
)

# Bash's own %q can emit forms that the guest's shell need not understand.
quote() {
  local word
  for word; do printf " '%s'" "${word//\'/\'\\\'\'}"; done
}

make_initramfs() {
  local root=$run/root program=/test/${binary##*/} libraries library data=
  mkdir -p "$root"/{dev,proc,tmp,test,libs,lib64}
  cp "$(command -v busybox)" "$root/busybox"
  cp "$binary" "$root$program"

  # One flat folder, because the guest has no loader cache and no build tree.
  libraries=$(ldd "$binary" 2>/dev/null) || true
  [[ $libraries != *'not found'* ]] || die "missing libraries: $libraries"
  while read -r library; do
    cp "$library" "$root/libs/"
  done < <(sed -n 's/.* => \(.*\) (0x.*/\1/p' <<<"$libraries")
  cp /lib64/ld-linux-x86-64.so.2 "$root/lib64/"

  if [[ -d ${TIERLINE_TEST_DATA:-} ]]; then
    mkdir "$root/data"
    cp -RL "$TIERLINE_TEST_DATA/conformance" "$root/data/"
    data=TIERLINE_TEST_DATA=/data
  fi

  # Boot log, output and status get a serial port each, so nothing needs parsing.
  # The pipe keeps test frameworks from seeing a terminal and adding colour.
  cat >"$root/init" <<INIT
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
/busybox mount -t proc proc /proc
/busybox stty -F /dev/ttyS1 115200 raw
cd /tmp
set -o pipefail
LD_LIBRARY_PATH=/libs $data$(quote "$program" "$@") </dev/null 2>&1 | /busybox cat >/dev/ttyS1
printf %d \$? >/dev/ttyS2
/busybox reboot -f
INIT
  chmod +x "$root/init"
  (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$run/iso/initrd"
}

make_boot_image() {
  # Bochs reports XSAVE area sizes that Linux rejects, which would turn AVX off.
  # It also offers FSRM with fast strings off, which breaks the kernel's memmove.
  local options='clearcpuid=xsaves,xsavec,pku,fsrm'
  # Enabling ACPI crashes Bochs 3.0's Sapphire Rapids model. Without it there is
  # no power-off, so a triple fault stops Bochs, after a kernel panic too.
  options+=' acpi=off reboot=triple panic=-1'
  # These only shorten the boot.
  options+=' quiet mitigations=off nokaslr cryptomgr.notests'
  cp "$work/vmlinuz" /usr/lib/ISOLINUX/isolinux.bin \
    /usr/lib/syslinux/modules/bios/ldlinux.c32 "$run/iso/"
  echo "default /vmlinuz initrd=/initrd console=ttyS0,115200 $options" >"$run/iso/isolinux.cfg"
  xorriso -report_about SORRY -as mkisofs -o "$run/boot.iso" -b isolinux.bin -no-emul-boot \
    -boot-load-size 4 -boot-info-table "$run/iso" 2>"$run/iso.log" || die "$(<"$run/iso.log")"
}

(($# >= 2)) || die 'usage: WORK_DIR BINARY [ARGS...]'
[[ -f $2 && -x $2 ]] || die "not an executable file: $2"
for tool in bochs busybox cpio xorriso; do
  command -v "$tool" >/dev/null || die "$tool is missing; this script's header lists the packages"
done
mkdir -p "$1"
work=$(realpath "$1")
binary=$2
shift 2
limit=${TIERLINE_BOCHS_TIMEOUT:-900}
run=$(mktemp -d "$work/run.XXXXXX")
trap 'rm -rf "$run"' EXIT
mkdir "$run/iso"

[[ -s $work/vmlinuz ]] || fetch_kernel
make_initramfs "$@"
make_boot_image

cd "$run"
# Debian's Bochs has no null display; "term" needs neither X nor a socket.
cat >bochsrc <<CONFIG
cpu: model=${TIERLINE_BOCHS_CPU:-corei7_icelake_u}, ips=50000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: term
sound: driver=dummy
speaker: enabled=0
clock: sync=none
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=file, dev=output
com3: enabled=1, mode=file, dev=status
panic: action=fatal
error: action=ignore
info: action=ignore
CONFIG
# Debian's Bochs starts in its debugger, which waits to be told to continue.
printf 'continue\nquit\n' >commands
touch console output status

# Bochs's own status means nothing: every run ends in a triple fault.
# It survives SIGTERM, hence SIGKILL.
result=0
TERM=vt100 timeout --foreground -s KILL "$limit" bochs -f bochsrc -rc commands \
  </dev/null >bochs.log 2>&1 || result=$?

cat output
[[ ! -s status ]] || exit "$(<status)"
[[ -s output ]] || tail -n 40 bochs.log console >&2
((result != 137)) || die "no result after $limit s" 124
die 'the guest stopped without a result'
