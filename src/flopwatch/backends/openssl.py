"""OpenSSL, through hashlib and cryptography. The crypto workloads call it themselves."""

from flopwatch.backends._base import Backend


class OpenSsl(Backend):
    name = "openssl"
    module = "cryptography"
    devices = ("cpu",)

    @property
    def remedy(self) -> str:
        return "install the cryptography package"

    def version(self) -> str | None:
        return self.build_info()["cryptography"].split()[1] if self.installed else None

    def build_info(self) -> dict[str, str]:
        """Give the versions of hashlib's and cryptography's separate copies of OpenSSL."""
        import ssl

        from cryptography.hazmat.backends.openssl import backend

        return {"hashlib": ssl.OPENSSL_VERSION, "cryptography": backend.openssl_version_text()}


BACKEND = OpenSsl()
