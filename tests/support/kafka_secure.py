"""A broker that wants SCRAM or tokens over TLS and checks ACLs. Its owner has a plain listener."""

import datetime
import ipaddress

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.kafka import ADMIN_TIMEOUT_S, Kafka
from tests.support.ports import free_port
from tests.support.waiting import wait_until

MECHANISM = "SCRAM-SHA-256"


class SecureKafka(Kafka):
    """`address` may do anything. On `secure_address`, `user` may do what `grant` has allowed."""

    user = "analyst"
    password = "scram-password-7f3a"

    def __init__(self, folder):
        self._secure_port = free_port()
        self.secure_address = f"127.0.0.1:{self._secure_port}"
        key, certificate = self_signed()
        self.ca_file = folder / "ca.pem"
        self.ca_file.write_text(certificate)
        super().__init__(
            {
                "sasl.enabled.mechanisms": f"{MECHANISM},OAUTHBEARER",
                # It takes unsigned tokens, and wants a new one from a client when the last expires.
                "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                    'unsecuredLoginStringClaim_sub="broker";'
                ),
                "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
                f"listener.name.sasl_ssl.{MECHANISM.lower()}.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
                "ssl.keystore.type": "PEM",
                "ssl.keystore.key": key.replace("\n", " "),
                "ssl.keystore.certificate.chain": certificate.replace("\n", " "),
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS",
            }
        )

    def client_settings(self, password=None):
        """What a librdkafka client needs to log in on `secure_address`."""
        return {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": MECHANISM,
            "sasl.username": self.user,
            "sasl.password": password or self.password,
            "ssl.ca.location": str(self.ca_file),
        }

    def grant(self, name, *operations, resource="topic"):
        """Allow `user` operations such as "read" or "write" on one topic or group."""
        for operation in operations:
            self._create_acl(
                ResourceType[resource.upper()],
                name,
                ResourcePatternType.LITERAL,
                f"User:{self.user}",
                "*",
                AclOperation[operation.upper()],
                AclPermissionType.ALLOW,
            )

    def revoke_all(self):
        every = AclBindingFilter(
            ResourceType.ANY,
            None,
            ResourcePatternType.ANY,
            None,
            None,
            AclOperation.ANY,
            AclPermissionType.ANY,
        )
        self.admin.delete_acls([every])[every].result(ADMIN_TIMEOUT_S)
        wait_until(lambda: not self.admin.describe_acls(every).result(ADMIN_TIMEOUT_S))

    def _create_acl(self, *fields):
        binding = AclBinding(*fields)
        self.admin.create_acls([binding])[binding].result(ADMIN_TIMEOUT_S)
        same = AclBindingFilter(*fields)
        wait_until(lambda: self.admin.describe_acls(same).result(ADMIN_TIMEOUT_S))

    def _listeners(self):
        return super()._listeners() | {"SASL_SSL": self._secure_port}

    def _format_arguments(self):
        return ["--add-scram", f"{MECHANISM}=[name={self.user},password={self.password}]"]


def self_signed():
    """A private key and its certificate for the loopback address, both as PEM text."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tickstats test broker")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    certificate = (
        x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + day,
        )
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private.decode(), certificate.public_bytes(pem).decode()
