"""Mail about jobs.

A mail is stored in the transaction that causes it. It is tried at intervals from 30 seconds to 15
minutes, for a day, and a crash may at worst send it twice, with the same Message-ID. A user's limit
for an hour counts each recipient, and as many mails again may go to queues' admins. A restart
starts that count anew.
"""
