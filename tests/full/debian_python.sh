#!/bin/bash
# Unpacks Debian's Python for some architecture, and writes FOLDER/python, which runs it under QEMU.
# apt keeps its state in the folder too, so the system's packages stay as they are.
#
# Usage: debian_python.sh FOLDER ARCHITECTURE 'QEMU COMMAND' [PACKAGE...]
set -euo pipefail
folder=$(realpath -m "$1") architecture=$2 qemu=$3
root=$folder/root
shift 3
rm -rf "$folder"
mkdir -p "$folder"/apt/{lists,archives}/partial "$root"
touch "$folder/apt/status"

apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  -o "Dir::State=$folder/apt" -o "Dir::State::status=$folder/apt/status" -o "Dir::Cache=$folder/apt"
  -o "APT::Sandbox::User=$(id -un)" --no-install-recommends)
"${apt[@]}" update
"${apt[@]}" install --download-only python3 libpython3-dev libgomp1 libstdc++6 "$@"
for package in "$folder"/apt/archives/*.deb; do
  dpkg-deb --extract "$package" "$root"
done
rm -r "$folder/apt"

# The links that installing would have made.
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
libraries=$(echo "$root"/usr/lib/*-linux-gnu)
find "$libraries" \( -path '*/blas/*' -o -path '*/lapack/*' \) -exec ln -st "$libraries" {} +

cat >"$folder/python" <<END
#!/bin/sh
exec $qemu -L "$root" -E "LD_LIBRARY_PATH=$libraries" "$root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"
