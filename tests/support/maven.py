"""Java, and artifacts that Maven resolves once into .cache/maven."""

import fcntl
import functools
import hashlib
import re
import shutil
import subprocess

from tests.support.tools import CACHE, Unavailable, find_program

MIN_JAVA_VERSION = 17
# Short-lived servers gain more from a quick start than from the optimising compiler.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_COORDINATE_TAGS = ("groupId", "artifactId", "version", "type", "classifier")


@functools.cache
def java():
    """The path of a Java that is new enough for Kafka 4."""
    path = find_program("java")
    banner = subprocess.run([path, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < MIN_JAVA_VERSION:
        raise Unavailable(f"{path} is not Java {MIN_JAVA_VERSION} or later")
    return path


def resolve(*coordinates, transitive=True):
    """The folder that holds these artifacts, each `group:artifact:version[:type[:classifier]]`."""
    pom = _pom(coordinates, transitive)
    digest = hashlib.sha256(pom.encode()).hexdigest()[:10]
    project = CACHE / "maven" / f"{coordinates[0].split(':')[1]}-{digest}"
    project.mkdir(parents=True, exist_ok=True)
    artifacts = project / "artifacts"
    with (project / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not artifacts.exists():
            (project / "pom.xml").write_text(pom)
            # Renamed once whole, so that an interrupted download is never taken for the cache.
            _copy_dependencies(project, project / "partial").rename(artifacts)
    return artifacts


def _copy_dependencies(project, destination):
    shutil.rmtree(destination, ignore_errors=True)
    command = [find_program("mvn"), "--batch-mode", "--quiet", _COPY_DEPENDENCIES]
    command.append(f"-DoutputDirectory={destination}")
    maven = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if maven.returncode != 0:
        raise Unavailable(f"Maven could not resolve {project}/pom.xml:\n{maven.stdout[-2000:]}")
    return destination


def _pom(coordinates, transitive):
    exclusions = (
        "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId>"
        "</exclusion></exclusions>"
    )
    dependencies = []
    for coordinate in coordinates:
        parts = zip(_COORDINATE_TAGS, coordinate.split(":"), strict=False)
        tags = "".join(f"<{tag}>{part}</{tag}>" for tag, part in parts)
        dependencies.append(f"<dependency>{tags}{'' if transitive else exclusions}</dependency>")
    return (
        "<project><modelVersion>4.0.0</modelVersion><groupId>tickstats</groupId>"
        "<artifactId>artifacts</artifactId><version>1</version><packaging>pom</packaging>"
        f"<dependencies>{''.join(dependencies)}</dependencies></project>"
    )
