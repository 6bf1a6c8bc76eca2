"""From the records of a file to a cohort: choosing people, screening sites, and counting what is left out."""
