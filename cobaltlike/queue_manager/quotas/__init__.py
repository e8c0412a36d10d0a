"""The quotas of users and projects, and what counts against them.

accounting/quotas.py adds up what counts against each quota as a function of time. The scheduler
plans with it, and each start and extension is checked again here, in its transaction, so quotas
also hold under another scheduler.

A run is charged in the commit that ends it. After 128 charges, a holder's are merged, and one may
then free a sixtieth of the period late. The queue-manager keeps a copy of the users' reservations,
and charges them when they go.
"""
