"""An app whose password is in a file, and changes."""

import os
from pathlib import Path

from redis.credentials import CredentialProvider

from duetime import App


class FromFile(CredentialProvider):
    def get_credentials(self):
        return "app", Path(os.environ["LEDGER"]).with_name("token").read_text()

    async def get_credentials_async(self):
        return self.get_credentials()


app = App(credential_provider=FromFile())


@app.task
def enqueue_another():
    return app.enqueue("other").id
