"""What operators read and change: profiles, jobs and workers, what holds a profile back, and the doctor's checks."""
