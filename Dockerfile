# One image serves as the controller and as the default image of tasks.
ARG BASE=python:3.13-slim

# Start-up costs seconds without bytecode, and a pod cannot write any. The official image has none.
FROM ${BASE} AS base
RUN python3 -m compileall -q -j 0 -x '/(site-packages|test|idlelib|tkinter|turtledemo|lib2to3)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# Git fetches a pipeline's code. It is unpacked and not installed, which leaves out Perl and half of the size.
# Scanners find it in status.d. nss_wrapper gives ssh the line in /etc/passwd that it insists on.
RUN cd /tmp && apt-get update -qq && apt-get download -qq git \
 && needs=$(dpkg-deb --field git_*.deb Depends | tr , '\n' | grep -v -e perl -e git-man | tr '\n' ,) \
 && apt-get satisfy -qq --no-install-recommends "${needs}openssh-client, libnss-wrapper" >/dev/null \
 && dpkg-deb --fsys-tarfile git_*.deb | tar -x -C / --keep-directory-symlink --exclude=share/doc --exclude=share/locale \
    --exclude=scalar --exclude=git-shell --exclude=git-daemon --exclude='git-http-*' --exclude=git-imap-send ./usr \
 && mkdir -p /var/lib/dpkg/status.d && dpkg-deb --field git_*.deb >/var/lib/dpkg/status.d/git \
 && rm -rf git_*.deb /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

FROM base AS build
# For a package index behind a private certificate authority.
ARG PIP_CERT
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# uv installs a uv.lock. This build of it needs no library, so it also runs in users' images.
RUN python3 -m pip install --quiet --target /tmp/uv --only-binary :all: --platform "musllinux_1_1_$(uname -m)" uv==0.14.0
COPY hack/locks/runtime.txt /src/
# pip stays in the image, to install requirements.
RUN python3 -m venv /opt/dagwright && /opt/dagwright/bin/pip install --quiet --no-compile -r /src/runtime.txt \
 && python3 -m compileall -q -j 0 -x '/kubernetes/(aio/)?client/(api|models)/[^_]' /opt/dagwright/lib
COPY pyproject.toml README.md /src/
COPY controller /src/controller
# The Kubernetes client's typed models are larger than all the rest, so only those that an import loads are compiled.
RUN /opt/dagwright/bin/pip install --quiet --no-deps /src \
 && /opt/dagwright/bin/python -c "import dagwright.operator.main, kubernetes, kubernetes.aio"

FROM base
COPY --from=build /tmp/uv/bin/uv /usr/local/bin/uv
COPY --from=build /opt/dagwright /opt/dagwright
# HOME and USER also serve a user id that the cluster assigns, which has no line in /etc/passwd.
ENV PATH=/opt/dagwright/bin:$PATH HOME=/tmp USER=dagwright
RUN echo "dagwright:x:65532:65532::/tmp:/bin/bash" >>/etc/passwd && echo "dagwright:x:65532:" >>/etc/group
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["dagwright"]
