"""An AMI as a disk, by the EBS direct APIs."""
